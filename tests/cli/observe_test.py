"""`mccl smi` and MCCL_TRACE, on a job of two ranks in which one keeps the other waiting."""

import json
import os
import resource
import signal
import subprocess
import unittest

from command import BUILD, MCCL, TIMEOUT_SECONDS, CommandTest

JOB = BUILD / "bin/waiting_job"
NAME = f'{os.getpid()} "é"\\\n\033[2J\x9b%s'
ALL_REDUCE = "all_reduce #2 (count 1, int32, sum)"


class WaitingJobTest(CommandTest):
    def start(self, **env):
        job = subprocess.Popen(
            [MCCL, "run", "-n", "2", JOB, NAME],
            cwd=self.folder,
            env=os.environ | env,
            stdin=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.addCleanup(job.__exit__, None, None, None)
        self.addCleanup(job.kill)
        self.wait_until(self.has_settled)
        return job

    def has_settled(self):
        """Rank 1 may also be seen to wait for a slow rank 0 in an earlier call."""
        seen = [
            (rank["call"], rank["waits_for"], len(rank["recent_calls"])) for rank in self.ranks()
        ]
        return len(seen) == 2 and seen[0] == (None, None, 2) and seen[1][:2] == (ALL_REDUCE, 0)

    def finish(self, job, status=0):
        _, errors = job.communicate(timeout=TIMEOUT_SECONDS)
        self.assertEqual(job.returncode, status, errors)
        return errors

    def ranks(self):
        report = json.loads(self.mccl("smi", "--json").stdout)
        self.assertEqual(report["format"], 1)
        return [
            r for comm in report["communicators"] if comm["name"] == NAME for r in comm["ranks"]
        ]


class SmiTest(WaitingJobTest):
    def test_it_shows_who_waits_for_whom(self):
        for transport in "shm", "udp":
            job = self.start(MCCL_TRANSPORT=transport)
            late, waiting = self.ranks()
            self.assertEqual((late["state"], late["call"]), ("idle", None))
            self.assertEqual((waiting["state"], waiting["call"]), ("waiting", ALL_REDUCE))
            self.assertGreater(waiting["waited_s"], 0.1)
            self.assertEqual(waiting["peers"][transport], 1)
            self.assertEqual(waiting["packets_sent"] > 0, transport == "udp")
            paths = [(path["peer"], path["transport"], path["device"]) for path in waiting["paths"]]
            self.assertEqual(paths, [(0, "udp", "lo")] if transport == "udp" else [])
            for command in ("smi", "info") if paths else ():
                self.assertRegex(
                    self.mccl(command).stdout,
                    r"to rank 0 by udp on lo: \d+ Mb/s, round trip [\d.]+ ms, [\d.]+% lost",
                )
            self.assertEqual(
                late["recent_calls"], ["barrier #1: finished", "send to rank 1 (tag 0): finished"]
            )
            self.finish(job)
            self.assertEqual(self.ranks(), [])

    def test_it_works_on_a_stopped_rank_and_keeps_names_harmless(self):
        job = self.start()
        pid = self.ranks()[1]["pid"]
        os.kill(pid, signal.SIGSTOP)
        self.wait_until(lambda: self.ranks()[1]["state"] == "stopped")
        table = self.mccl("smi", "--calls").stdout
        os.kill(pid, signal.SIGCONT)
        self.assertIn(f'"{os.getpid()} "é"\\??[2J??%s", 2 ranks', table)
        self.assertRegex(table, rf"1 +{pid} +stopped +shm .*#2 .*, waits for rank 0, for \d")
        self.assertIn("recv from rank 0 (tag 0): finished", table)
        self.finish(job)

    def test_watch_prints_again_and_again(self):
        with subprocess.Popen([MCCL, "smi", "-w", "-j"], stdout=subprocess.PIPE) as watch:
            reports = [json.loads(watch.stdout.readline()) for _ in range(2)]
            watch.terminate()
        self.assertEqual([report["format"] for report in reports], [1, 1])

    def test_a_failure_logs_the_latest_calls_when_debugging_is_on(self):
        job = self.start(MCCL_DEBUG="warn")
        os.kill(self.ranks()[0]["pid"], signal.SIGKILL)
        errors = self.finish(job, status=128 + signal.SIGKILL)
        self.assertIn(f"rank 1: recent call: {ALL_REDUCE}: failed", errors)


class TraceTest(WaitingJobTest):
    def load(self):
        """Check the file against the Trace Event Format, and return its events."""
        events = json.loads((self.folder / "trace.json").read_text())["traceEvents"]
        required = {"M": {"args"}, "X": {"ts", "dur", "tid"}, "b": {"ts", "cat", "id2"}}
        required["e"] = required["b"]
        for event in events:
            self.assertLessEqual(required[event["ph"]] | {"name", "pid"}, event.keys())
        begun, ended = ([(e["pid"], e["id2"]) for e in events if e["ph"] == ph] for ph in "be")
        self.assertEqual(begun, ended)
        return events

    def test_all_ranks_share_one_timeline(self):
        for _ in range(2):  # the second job replaces the first one's trace
            self.finish(self.start(MCCL_TRACE="trace.json"))
        events = self.load()
        names = {event["args"].get("name") for event in events if event["ph"] == "M"}
        self.assertLessEqual({"rank 0", "rank 1", f"{NAME} (rank 1 of 2)"}, names)
        kinds = {event.get("cat") for event in events}
        self.assertLessEqual({"call", "transfer", "wait", "function"}, kinds)
        late, waiting = sorted(
            (e for e in events if e["name"] == "all_reduce"), key=lambda e: e["pid"]
        )
        self.assertLess(waiting["ts"], late["ts"])
        self.assertLess(late["ts"], waiting["ts"] + waiting["dur"] + 100)

    def test_a_killed_job_leaves_a_trace_with_the_cause(self):
        job = self.start(MCCL_TRACE="trace.json")
        os.kill(self.ranks()[0]["pid"], signal.SIGKILL)
        self.finish(job, status=128 + signal.SIGKILL)
        (failed,) = (event for event in self.load() if event["name"] == "all_reduce")
        self.assertIn("rank 0", failed["args"]["error"])

    def run_job(self, path, **options):
        env = {"MCCL_TRACE": path, "MCCL_TRANSPORT": "udp"}
        return self.mccl("run", "-n", 2, JOB, "x", env=env, input="", **options).stderr

    def test_processes_that_began_with_one_rank_stay_apart(self):
        first = self.start(MCCL_TRACE="trace.json")
        for _ in range(2):
            self.assertEqual(self.run_job("trace.json"), "")
        self.finish(first)
        pids = [event["pid"] for event in self.load() if event["name"] == "all_reduce"]
        self.assertEqual((len(pids), len(set(pids))), (6, 6))
        self.assertLessEqual({1, 2}, set(pids))

    def test_a_trace_that_cannot_start_is_named_and_does_no_harm(self):
        (self.folder / "notes").write_text("precious")
        causes = {"notes": "other than a trace", "no/such": "No such file", ".": "a directory"}
        for path, cause in causes.items():
            self.assertIn(cause, self.run_job(path))
        self.assertEqual((self.folder / "notes").read_text(), "precious")

    def test_a_limit_on_file_sizes_kills_no_rank(self):
        def limit():
            resource.setrlimit(resource.RLIMIT_FSIZE, (400, 400))

        self.assertIn("File too large", self.run_job("trace.json", preexec_fn=limit))
        self.load()


if __name__ == "__main__":
    unittest.main()
