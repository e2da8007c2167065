import json
import unittest

from command import BUILD, CommandTest

PROGRAM = BUILD / "bin/gather_gemm"


class GatherGemmTest(CommandTest):
    def run_gemm(self, ranks, flags, **options):
        done = self.mccl("run", "-n", ranks, PROGRAM, "--json", *flags.split(), **options)
        return json.loads(done.stdout)

    def test_the_product_is_right_for_sizes_that_do_not_divide(self):
        for ranks, activation in (1, "none"), (2, "relu"), (3, "gelu"), (5, "silu"):
            report = self.run_gemm(ranks, f"--m 601 --k 211 --n 97 --activation {activation}")
            self.assertLess(report["relative_error"], 1e-5)
            for name in "compute_s", "serial_s", "overlapped_s":
                self.assertGreater(report[name], 0)

    def test_each_time_is_the_median_of_its_rounds(self):
        report = self.run_gemm(2, "--m 64 --k 256 --n 64 --rounds 2")
        self.assertEqual(report["rounds"], 2)
        for name in "gather", "serial", "compute", "overlapped":
            least, greatest = report[f"{name}_range_s"]
            self.assertLessEqual(least, greatest)
            self.assertAlmostEqual(report[f"{name}_s"], (least + greatest) / 2, delta=2e-6)
        self.assertAlmostEqual(report["hidden"], sum(report["hidden_range"]) / 2, delta=2e-4)
        self.assertNotIn("hidden", self.run_gemm(1, "--m 64 --k 256 --n 64"))

    def test_ranks_may_have_no_columns(self):
        self.assertLess(self.run_gemm(4, "--m 3 --k 2 --n 3")["relative_error"], 1e-5)

    def test_narrower_formats_cost_precision(self):
        udp = {"MCCL_TRANSPORT": "udp"}
        errors = [
            self.run_gemm(3, f"--m 65 --k 301 --n 50 --wire {wire}", env=udp)["relative_error"]
            for wire in ("fp32", "mx9", "mx6", "mx4")
        ]
        self.assertEqual(errors, sorted(set(errors)))
        self.assertLess(errors[1], 0.01)

    def test_a_lost_shard_is_noticed_in_the_coarsest_format(self):
        preload = {
            "LD_PRELOAD": str(BUILD / "lib/libfaulty_dequantize.so"),
            "ASAN_OPTIONS": "verify_asan_link_order=0",
        }
        flags = ["--m", "16", "--k", "128", "--n", "16", "--wire", "mx4"]
        done = self.mccl("run", "-n", 2, PROGRAM, *flags, status=1, env=preload)
        self.assertIn("wrong result", done.stderr)

    def test_bad_options_are_refused(self):
        for flags, phrase in (
            ("--m 0", "--m"),
            ("--wire mx5", "mx9"),
            ("--activation tanh", "silu"),
            ("--rounds 101", "to 100"),
        ):
            done = self.mccl("run", "-n", 1, PROGRAM, *flags.split(), status=2)
            self.assertIn(phrase, done.stderr)


if __name__ == "__main__":
    if not PROGRAM.exists():
        print("skipped: the example needs OpenBLAS")
        raise SystemExit(77)
    unittest.main()
