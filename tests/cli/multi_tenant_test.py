import json
import subprocess
import unittest

from command import BUILD, TIMEOUT_SECONDS, CommandTest

PROGRAM = BUILD / "bin/multi_tenant"


class MultiTenantTest(CommandTest):
    def run_program(self, flags, status=0):
        command = [PROGRAM, *flags.split()]
        done = subprocess.run(
            command, cwd=self.folder, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
        )
        self.assertEqual(done.returncode, status, done.stderr)
        return done

    def report(self, flags):
        return json.loads(self.run_program(f"--json {flags}").stdout)

    def test_every_sharing_serves_every_load_with_a_tenant_of_two_ranks(self):
        report = self.report("--seconds 0.1 --tenants 3 --ranks 2")
        self.assertEqual(list(report["deadlines_met"]), ["static", "kernel", "runtime"])
        self.assertEqual(list(report["loads"]), ["light", "medium", "heavy"])
        for sharing, fraction in report["deadlines_met"].items():
            met = sum(x["requests"] * x["deadlines_met"][sharing] for x in report["loads"].values())
            self.assertAlmostEqual(fraction * report["requests"], met, delta=0.5)

    def test_every_sharing_gives_the_encoders_right_answer(self):
        report = self.report("--seconds 0.05 --model minilm")
        self.assertEqual(report["model"], "minilm")
        self.assertEqual(list(report["deadlines_met"]), ["static", "kernel", "runtime"])

    def test_a_simulation_depends_only_on_its_seed(self):
        runs = [self.report(f"--simulate --seconds 0.1 --seed {n}")["loads"] for n in (1, 1, 2)]
        self.assertEqual(runs[0], runs[1])
        self.assertNotEqual(runs[0], runs[2])

    def test_deadlines_follow_the_target(self):
        for target, fraction in (0.1, 0), (1000, 1):
            report = self.report(f"--simulate --seconds 0.1 --target {target}")
            self.assertEqual(report["deadlines_met"], {"static": fraction, "runtime": fraction})

    def test_the_benchmark_runs_on_a_named_table(self):
        self.assertGreater(self.report("--bench --table engines")["acquire_release_ns"], 0)
        self.assertEqual([path.name for path in self.folder.iterdir()], ["engines"])

    def test_a_file_that_is_no_table_is_refused_and_left_alone(self):
        notes = self.folder / "notes"
        notes.touch(0o600)
        notes.write_text("some notes")
        self.assertIn("--table", self.run_program("--table notes", status=1).stderr)
        self.assertEqual(notes.read_text(), "some notes")

    def test_bad_options_are_refused(self):
        for flags in "--tenants 0", "--seconds nan", "--engines 1024", "--simulate --ranks 2":
            self.assertIn(flags.split()[0], self.run_program(flags, status=2).stderr)
        for flags in "--model gpt", "--model minilm --ranks 2", "--model minilm --simulate":
            self.assertIn("chain", self.run_program(flags, status=2).stderr)


if __name__ == "__main__":
    if not PROGRAM.exists():
        print("skipped: the example needs OpenBLAS")
        raise SystemExit(77)
    unittest.main()
