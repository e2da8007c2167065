import os
import signal
import subprocess
import sys
import unittest
from pathlib import Path

from command import MCCL, TIMEOUT_SECONDS, CommandTest

# A rank with a child, and a daemon that has left its session.
PROCESS_TREE = """
sleep 300 & child=$!
setsid sleep 300 & daemon=$!
echo $PPID $$ $child $daemon
wait
"""


def state_of(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)[1][0]
    except (FileNotFoundError, ProcessLookupError):
        return "gone"


class RunTest(CommandTest):
    def start(self, script, *flags, **options):
        """Starts two ranks, and returns the job and the numbers on each one's first line."""
        job = subprocess.Popen(
            [MCCL, "run", "-n", "2", *flags, "sh", "-c", script],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
            **options,
        )
        self.addCleanup(job.wait)
        self.addCleanup(job.stdout.close)
        self.addCleanup(job.kill)
        return job, [int(word) for _ in range(2) for word in job.stdout.readline().split()]

    def assert_all_end(self, pids):
        self.wait_until(lambda: all(state_of(pid) in ("gone", "Z") for pid in pids))

    def test_ranks_get_the_variables_of_torchrun(self):
        script = "echo $RANK $LOCAL_RANK $WORLD_SIZE $LOCAL_WORLD_SIZE $MASTER_ADDR"
        done = self.mccl("run", "-n", 3, "sh", "-c", script, env={"RANK": "9"})
        expected = [f"{rank} {rank} 3 3 127.0.0.1" for rank in range(3)]
        self.assertEqual(sorted(done.stdout.splitlines()), expected)
        self.assertEqual(done.stderr, "")

    def test_arguments_arrive_as_they_are(self):
        arguments = ["-n", "a b", "$HOME;*", "", "--help"]
        done = self.mccl("run", "-n1", "printf", "[%s]", *arguments)
        self.assertEqual(done.stdout, "".join(f"[{argument}]" for argument in arguments))

    def test_only_rank_0_reads_the_input(self):
        done = self.mccl("run", "-np", 2, "sh", "-c", 'echo "$RANK:$(cat)"', input="text")
        self.assertEqual(sorted(done.stdout.split()), ["0:text", "1:"])

    def test_bind_shares_out_the_cores_if_there_are_enough(self):
        cores = sorted(os.sched_getaffinity(0))[:2]
        show = "import os; os.write(1, b'%r\\n' % sorted(os.sched_getaffinity(0)))"
        for ranks, expected in ((len(cores), [[core] for core in cores]), (3, [cores] * 3)):
            arguments = ["run", "--bind", "-n", ranks, sys.executable, "-c", show]
            done = self.mccl(*arguments, preexec_fn=lambda: os.sched_setaffinity(0, cores))
            self.assertCountEqual(done.stdout.splitlines(), map(str, expected))

    def test_closed_streams_do_no_harm(self):
        self.mccl("run", "-n", 2, "true", preexec_fn=lambda: os.closerange(0, 3))

    def test_jobs_get_different_ports_on_which_a_rank_can_listen(self):
        ports = [self.start("echo $MASTER_PORT; exec sleep 300")[1] for _ in range(4)]
        self.assertTrue(all(first == second for first, second in ports))
        self.assertEqual(len({first for first, _ in ports}), 4)
        listen = (
            "import os, socket; socket.create_server(('127.0.0.1', int(os.getenv('MASTER_PORT'))))"
        )
        self.mccl("run", "-n", 1, sys.executable, "-c", listen)

    def test_the_first_failure_stops_the_job_and_is_its_status(self):
        done = self.mccl("run", "-n", 3, "sh", "-c", "[ $RANK = 1 ] && exit 7; sleep 300", status=7)
        self.assertEqual(done.stderr, "mccl run: rank 1 exited with status 7\n")
        done = self.mccl("run", "-n", 1, "sh", "-c", "kill -9 $$", status=137)
        self.assertIn("rank 0 was ended by signal 9", done.stderr)

    def test_keep_going_lets_survivors_finish(self):
        script = "[ $RANK = 0 ] && kill -9 $$; sleep 2.5; echo survived"
        self.assertEqual(self.mccl("run", "-kn2", "sh", "-c", script).stdout, "survived\n")
        self.mccl("run", "-kn2", "sh", "-c", "kill -9 $$", status=137)
        self.mccl("run", "-kn2", "sh", "-c", "exit $RANK", status=1)

    def test_a_replacement_has_the_dead_ranks_variables_and_its_own_number(self):
        script = """echo $RANK:$WORLD_SIZE:$MCCL_RESPAWNED
        case $RANK:$MCCL_RESPAWNED in 1:) kill -9 $$;; 1:1) exit 3;; esac"""
        done = self.mccl(
            "run", "-n2", "--respawn", 5, "sh", "-c", script, env={"MCCL_RESPAWNED": "9"}
        )
        self.assertEqual(sorted(done.stdout.split()), ["0:2:", "1:2:", "1:2:1", "1:2:2"])
        self.assertIn("rank 1 exited with status 3; starting replacement 2 of 5", done.stderr)

    def test_replacements_are_limited_for_the_whole_job(self):
        script = "echo x$MCCL_RESPAWNED; exit 4"
        done = self.mccl("run", "-n3", "--respawn", 2, "sh", "-c", script, status=4)
        self.assertEqual(sorted(done.stdout.split()), ["x", "x", "x", "x1", "x2"])
        self.mccl("run", "-n1", "--respawn", 2, "sh", "-c", "kill -9 $$", status=137)
        self.assert_refused("run -n1 --respawn -1 true", "--respawn")

    def test_a_replacement_that_cannot_start_fails_the_job(self):
        program = self.folder / "once"
        program.write_text('#!/bin/sh\nrm "$0"; exit 1\n')
        program.chmod(0o700)
        self.assert_refused(f"run -n1 --respawn 1 {program}", "cannot start", status=127)

    def test_ranks_that_are_told_to_stop_are_not_replaced(self):
        job, _ = self.start("echo $$; exec sleep 300", "--respawn", "9")
        job.terminate()
        self.assertEqual(job.wait(TIMEOUT_SECONDS), 143)
        self.assertEqual(job.stdout.read(), "")

    def test_the_run_folder_is_private_shared_and_removed(self):
        (self.folder / "kept").mkdir()
        (self.folder / "kept/file").touch()
        script = """cd / && cd "$MCCL_RUN_DIR" || exit
        if [ "$MCCL_RESPAWNED" ]; then stat -c %a .; cat inner/id; exit; fi
        mkdir inner; echo id >inner/id; ln -s ../kept link; exit 1"""
        done = self.mccl("run", "-n1", "--respawn", 1, "sh", "-c", script, env={"TMPDIR": "."})
        self.assertEqual(done.stdout.split(), ["700", "id"])
        self.assertEqual(sorted(path.name for path in self.folder.rglob("*")), ["file", "kept"])
        self.assert_refused("run -n1 --respawn 1 true", "TMPDIR", 1, env={"TMPDIR": "missing"})

    def test_the_run_folder_is_removed_after_a_kill(self):
        environment = os.environ | {"TMPDIR": str(self.folder)}
        for victim in ("launcher", "supervisor"):
            job, pids = self.start("echo $PPID; exec sleep 300", "--respawn", "1", env=environment)
            self.assertEqual(len(list(self.folder.iterdir())), 1)
            os.kill(job.pid if victim == "launcher" else pids[0], signal.SIGKILL)
            self.wait_until(lambda: not any(self.folder.iterdir()))

    def test_signals_reach_every_rank_once(self):
        script = "trap 'echo USR1' USR1; trap 'exit 5' TERM; echo $$; while :; do sleep 0.05; done"
        job, _ = self.start(script)
        os.killpg(job.pid, signal.SIGUSR1)
        self.assertEqual([job.stdout.readline() for _ in range(2)], ["USR1\n"] * 2)
        job.terminate()
        self.assertEqual(job.wait(TIMEOUT_SECONDS), 5)
        self.assertEqual(job.stdout.read(), "")

    def test_an_interrupt_ends_the_launcher_as_it_does_the_ranks(self):
        job, _ = self.start(
            "echo $$; exec sleep 300",
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        job.send_signal(signal.SIGINT)
        self.assertEqual(job.wait(TIMEOUT_SECONDS), -signal.SIGINT)

    def test_ranks_that_ignore_the_request_are_killed(self):
        job, pids = self.start("trap '' TERM; echo $$; sleep 300", "--grace", "0")
        job.terminate()
        self.assertEqual(job.wait(TIMEOUT_SECONDS), 137)
        self.assertEqual({state_of(pid) for pid in pids}, {"gone"})

    def test_ranks_pause_and_resume_with_the_launcher(self):
        job, pids = self.start("echo $$; exec sleep 300")
        job.send_signal(signal.SIGTSTP)
        self.wait_until(lambda: all(state_of(pid) == "T" for pid in [job.pid, *pids]))
        job.send_signal(signal.SIGCONT)
        self.wait_until(lambda: all(state_of(pid) == "S" for pid in pids))

    def test_a_job_that_succeeds_leaves_nothing_behind(self):
        job, pids = self.start(PROCESS_TREE.replace("wait", ""))
        self.assertEqual(job.wait(TIMEOUT_SECONDS), 0)
        self.assertEqual({state_of(pid) for pid in pids}, {"gone"})

    def test_killing_the_launcher_leaves_nothing_behind(self):
        job, pids = self.start(PROCESS_TREE)
        os.killpg(job.pid, signal.SIGKILL)
        self.assert_all_end(pids)

    def test_killing_the_supervisor_leaves_nothing_behind(self):
        job, pids = self.start(PROCESS_TREE)
        os.kill(pids[0], signal.SIGKILL)
        self.assertEqual(job.wait(TIMEOUT_SECONDS), 137)
        self.assert_all_end(pids)

    def test_killing_both_leaves_no_rank_behind(self):
        job, pids = self.start("echo $PPID $$; exec sleep 300")
        job.send_signal(signal.SIGSTOP)
        os.kill(pids[0], signal.SIGKILL)
        job.kill()
        self.assert_all_end(pids)

    def test_mistakes_are_explained(self):
        self.assert_refused("run true", "number of ranks")
        self.assert_refused("run -n 2", "name a program")
        self.assert_refused("run -n", "-n needs a value")
        self.assert_refused("run -x", "unknown option -x")
        for ranks in ("0", "4097", "2x", "99999999999999999999"):
            self.assert_refused(f"run -n {ranks} true", "from 1 to 4096")
        self.assert_refused("run -n 2 ./absent\033[2J", "./absent?[2J as rank 0", status=127)
        self.assert_refused("run -n 2 /dev/null", "permission denied", status=126)
        self.assert_refused("rum", 'unknown command "rum"')


if __name__ == "__main__":
    unittest.main()
