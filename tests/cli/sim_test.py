"""All times here are virtual, so they are the same on every machine."""

import json
import os
import resource
import select
import shutil
import subprocess
import unittest

from command import MCCL, TIMEOUT_SECONDS, CommandTest

OPERATIONS = ["all_reduce", "reduce", "broadcast", "barrier", "sendrecv", "send"]
for name in ("all_gather", "gather", "scatter", "reduce_scatter", "all_to_all"):
    OPERATIONS += [name, f"{name}v"]
QUICK = "-w 1 -n 1"


class SimTest(CommandTest):
    def sim(self, arguments, **options):
        return json.loads(self.mccl("sim", *arguments.split(), "-J", "-", **options).stdout)

    def figures(self, operation, size, flags="", **options):
        (row,) = self.sim(f"{operation} -b {size} -e {size} {flags}", **options)["results"]
        return row["out_of_place"]

    def time_us(self, operation, size, flags="", **options):
        return self.figures(operation, size, flags, **options)["time_us"]

    def assert_between(self, value, low, high):
        self.assertTrue(low <= value <= high, f"{value} is not from {low} to {high}")

    def test_the_table_and_json_are_the_benchmarks_and_say_that_they_are_simulated(self):
        arguments = f"all_gather --ranks 3 -b 1k -e 4k {QUICK} -J out.json".split()
        tables, reports = {}, {}
        for command in ("bench", "sim"):
            tables[command] = self.mccl(command, *arguments).stdout.splitlines()
            reports[command] = json.loads((self.folder / "out.json").read_text())
        real, simulated = tables["bench"], tables["sim"]
        self.assertIn("simulated: --hosts 3 --rails 1 --rate 100Gb/s", simulated[1])
        self.assertEqual(simulated[:1] + simulated[2:6], real[:5])
        self.assertEqual(simulated[6].split()[:5], real[5].split()[:5])
        self.assertNotIn("simulated", "".join(real))
        real, simulated = reports["bench"], reports["sim"]
        self.assertIs(simulated["simulated"], True)
        self.assertEqual(simulated.keys() - {"simulated", "simulation"}, real.keys())
        for placement in ("out_of_place", "in_place"):
            self.assertEqual(
                simulated["results"][0][placement].keys(),
                real["results"][0][placement].keys() | {"messages"},
            )

    def test_every_operation_is_right_on_uneven_hosts_with_loss(self):
        for operation in OPERATIONS:
            with self.subTest(operation):
                flags = f"--ranks 8 --hosts 3 --rails 2 --loss 1% -b 0 -e 200000 -i 100000 {QUICK}"
                report = self.sim(f"{operation} {flags}")
                self.assertEqual((report["ranks"], report["checks"], report["wrong"]), (8, 1, 0))

    def test_types_operators_groups_and_mx_formats_are_right(self):
        for flags in ("-d all -o all", "--wire mx9", "-m 3", "--hosts 1 --ranks 4", "--hosts 1"):
            with self.subTest(flags):
                report = self.sim(f"all_reduce --hosts 3 -b 9k -e 9k {QUICK} {flags}")
                self.assertEqual(report["wrong"], 0)

    def test_a_small_exchange_takes_half_a_round_trip_and_two_messages(self):
        figures = self.figures("all_reduce", 8, "--round-trip 100us")
        self.assert_between(figures["time_us"], 50, 50.1)
        self.assertEqual(figures["messages"], 2)
        self.assertEqual(self.figures("all_reduce", 8, "-m 4")["messages"], 2)
        self.assertEqual(self.figures("all_reduce", 8, "--hosts 1 --ranks 2")["messages"], 2)

    def test_a_large_call_gets_most_of_its_cables_and_never_more(self):
        for flags, gbps in (("--rate 8Gb/s", 1), ("--rate 1GB/s --rails 3", 3), ("--rate 80G", 10)):
            with self.subTest(flags):
                rate = self.figures("all_reduce", "16M", f"{flags} -c 0")["busbw_gbps"]
                self.assert_between(rate / gbps, 0.8, 1408 / 1530)
        jumbo = self.figures("all_reduce", "16M", "--rate 8G --mtu 9000 -c 0")["busbw_gbps"]
        self.assert_between(jumbo, 0.93, 0.99)

    def test_many_hosts_keep_their_rate_in_later_calls(self):
        # Each pair opens a second flow in the second call, and first measures it behind a queue.
        (row,) = self.sim("all_reduce --hosts 40 -b 10M -e 10M -c 0 -w 1 -n 1")["results"]
        self.assert_between(row["in_place"]["busbw_gbps"] / 12.5, 0.8, 1408 / 1530)

    def test_lengths_take_the_same_time_as_payloads(self):
        for flags in ("all_reduce -d bfloat16 --ranks 6 --hosts 3", "all_to_all --hosts 20"):
            rows = []
            for checks in (0, 1):
                # Only the first figures come before any checked call.
                (row,) = self.sim(f"{flags} -b 1M -e 1M --loss 0.1% {QUICK} -c {checks}")["results"]
                rows.append(row["out_of_place"])
            self.assertEqual(rows[0] | {"wrong": 0}, rows[1])

    def test_the_seed_decides_everything(self):
        flags = "all_to_all --hosts 4 -b 256k -e 256k --loss 2% --cpu --trace trace.json --seed"
        outputs = []
        for seed in (7, 7, 8):
            report = self.sim(f"{flags} {seed}")
            outputs.append((report["results"], (self.folder / "trace.json").read_text()))
        self.assertEqual(outputs[0], outputs[1])
        self.assertNotEqual(outputs[0][0], outputs[2][0])

    def test_an_oversubscribed_second_tier_limits_what_crosses_it(self):
        def time_us(flags):
            return self.time_us("all_to_all", "4M", f"--hosts 8 --rate 8G -c 0 {QUICK} {flags}")

        crossing_us = 4 * (2 << 20) / 1000  # each leaf's 4 hosts send half, on one cable
        self.assertLess(time_us(""), crossing_us * 0.6)
        tiers = "--hosts-per-switch 4 --oversubscription 4:1"
        self.assert_between(time_us(f"{tiers} -a 3"), crossing_us, 2 * crossing_us)
        small = self.time_us("all_reduce", 8, "--round-trip 100us --hosts-per-switch 1")
        self.assert_between(small, 100, 100.2)

    def test_direct_links_add_to_the_rails_within_a_group(self):
        def gbps(flags):
            figures = self.figures("all_to_all", "32M", f"--rate 8G -c 0 {QUICK} -a 3 {flags}")
            return figures["busbw_gbps"]

        self.assert_between(gbps("--preset maia"), 6, 12)
        self.assert_between(gbps("--preset maia --rails 0"), 6, 9)
        # Of the 7 blocks that a host sends, 4 leave its group on the 3 rails.
        self.assert_between(gbps("--preset maia --hosts 8"), 3, 3 * 7 / 4)
        described = self.sim("barrier --preset maia")["simulation"]
        self.assertIn("--hosts 4 --rails 3 --rate 400Gb/s", described)
        self.assertIn("--direct-group 4 --direct-links 3", described)

    def test_the_description_repeats_a_job_whose_last_host_is_not_full(self):
        call = f"all_reduce -b 64K -e 64K {QUICK}"
        first = self.sim(f"{call} --ranks 5 --hosts 2")
        self.assertEqual(self.sim(f"{call} {first['simulation']}"), first)

    def test_the_description_repeats_a_job_with_uneven_figures(self):
        call = f"all_to_all -b 1M -e 1M {QUICK}"
        flags = "--rate 12.345Gb/s --round-trip 1.234567ms --queue 1000001 --loss 0.1234567%"
        first = self.sim(f"{call} {flags} --hosts 8 --hosts-per-switch 4 --oversubscription 4:3")
        for exact in ("12.345Gb/s", "1234.567us", "--queue 1000001", "0.1234567%"):
            self.assertIn(exact, first["simulation"])
        self.assertEqual(self.sim(f"{call} {first['simulation']}"), first)

    def test_one_host_with_many_ranks_needs_no_rail(self):
        flags = f"--hosts 1 --ranks 17 {QUICK} --rails"
        without, with_one = (self.figures("all_reduce", "1K", f"{flags} {n}") for n in (0, 1))
        self.assertEqual((without, without["wrong"]), (with_one, 0))

    def test_a_small_socket_buffer_holds_back_a_fast_link(self):
        def time_us(size):
            return self.time_us("all_reduce", "1M", f"--socket-buffer {size} -w 0 -n 1")

        self.assertGreater(time_us("16K"), 2 * time_us("4M"))

    def test_a_token_bucket_passes_its_burst_at_once_and_the_rest_at_its_rate(self):
        flags = "--rate 80M --burst 128K"
        self.assertLess(self.time_us("all_reduce", "1K", flags), 6)
        self.assertGreater(self.time_us("all_reduce", "1K", "--rate 80M"), 200)
        self.assert_between(self.figures("all_reduce", "1M", flags)["busbw_gbps"], 0.008, 0.01)

    def test_token_buckets_with_short_queues_lose_batches_and_follow_the_seed(self):
        for burst in ("16K", "128K"):
            with self.subTest(burst):
                flags = f"--hosts 4 --rate 200M --queue 96K --burst {burst} {QUICK} --seed"
                first, again, other = (
                    self.figures("all_to_all", "1M", f"{flags} {seed}") for seed in (1, 1, 2)
                )
                self.assertEqual((first, first["wrong"]), (again, 0))
                self.assertNotEqual(first["time_us"], other["time_us"])

    def test_a_slow_rank_delays_all(self):
        self.assert_between(
            self.time_us("all_reduce", 8, "--hosts 4 --slow-rank 3:1ms"), 1000, 1020
        )

    def test_a_job_goes_on_at_the_rate_of_the_rail_that_is_left(self):
        flags = "--rails 2 --rate 8G -w 20 -n 2 --cut-rail 1:2ms"
        figures = self.figures("all_reduce", "4M", flags)
        self.assertEqual(figures["wrong"], 0)
        self.assert_between(figures["busbw_gbps"], 0.7, 1)

    def test_a_processor_costs_time_for_each_call_and_byte(self):
        self.assert_between(self.time_us("all_reduce", 8, "--cpu-call 20us"), 45, 46)
        figures = self.figures("all_reduce", "8M", "--cpu-call 0 --cpu-rate 2GB/s -c 0")
        self.assert_between(figures["busbw_gbps"], 0.9, 1)
        self.assertGreater(self.time_us("all_reduce", 8, "--cpu"), self.time_us("all_reduce", 8))

    def test_the_settings_choose_the_algorithm(self):
        ring = self.time_us("all_gather", 64, "--hosts 8", env={"MCCL_ALGO": "ring"})
        self.assertGreaterEqual(ring, 7 * 5)
        self.assertLess(self.time_us("all_gather", 64, "--hosts 8"), 4 * 5)
        self.assert_refused("sim barrier", "MCCL_ALGO", env={"MCCL_ALGO": "rign"})

    def test_many_hosts_need_no_descriptors(self):
        def limit():
            resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))

        report = self.sim(f"all_reduce --hosts 300 -b 64 -e 64 {QUICK}", preexec_fn=limit)
        self.assertEqual((report["ranks"], report["wrong"]), (300, 0))

    def test_the_trace_has_every_ranks_calls(self):
        flags = "--hosts 3 -w 1 -n 2 --slow-rank 2:50us --trace trace.json"
        time_us = self.time_us("all_reduce", 64, f"{flags} -a 0")
        trace = json.loads((self.folder / "trace.json").read_text())
        self.assertIs(trace["otherData"]["simulated"], True)
        calls = [event for event in trace["traceEvents"] if event.get("cat") == "call"]
        self.assertEqual(sorted(call["pid"] for call in calls), [1] * 4 + [2] * 4 + [3] * 4)
        self.assertEqual(
            {(call["name"], call["args"]["bytes"]) for call in calls}, {("all_reduce", 64)}
        )
        first, second = [call for call in calls if call["pid"] == 1][:2]
        self.assertAlmostEqual((first["dur"] + second["dur"]) / 2, time_us, 2)
        late = {event["pid"] for event in trace["traceEvents"] if event["name"] == "late"}
        self.assertEqual(late, {3})
        self.assert_refused("sim barrier --trace missing/trace.json", "cannot write", status=1)

    def test_a_long_run_shows_progress_apart_from_its_output(self):
        command = [MCCL, "sim", "barrier", "-n", "2000000000", "-J", "-"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            try:
                line = b""
                while b"mccl sim" not in line:  # a sanitizer may speak first
                    self.assertTrue(select.select([process.stderr], [], [], TIMEOUT_SECONDS)[0])
                    line = os.read(process.stderr.fileno(), 4096)
                    self.assertTrue(line)
            finally:
                process.kill()
            self.assertRegex(line.decode(), r"after \d+ s, .* iteration \d+ of 2000000002")
            self.assertEqual(process.stdout.read(), b"")

    def test_a_job_that_stands_still_ends_at_the_timeout(self):
        arguments = ["sim", "barrier", "--round-trip", "2s", "-J", "-"]
        done = self.mccl(*arguments, status=1, env={"MCCL_TIMEOUT": "0.1"})
        self.assertIn("MCCL_TIMEOUT: rank 0 waits for rank 1", done.stderr)

    def test_values_are_taken_as_people_type_them(self):
        spellings = {
            "--rate 100Gb/s": [
                "100G",
                "100gbps",
                "100 Gbit/s",
                "12.5GB/s",
                "100000Mb/s",
                "0.1Tb/s",
            ],
            "--round-trip 1.5ms": ["1500us", "1500 \u00b5s", "0.0015s", "1500000ns"],
            "--loss 0.1%": ["0.001", "0.1 %", "1e-3"],
            "--oversubscription 1.5:1": ["1.5", "3:2"],
            "--socket-buffer 208K": ["212992", "208KiB"],
        }
        for expected, values in spellings.items():
            for value in values:
                flags = [expected.split()[0], value, "--hosts-per-switch", 1]
                self.assertIn(expected, self.mccl("sim", "barrier", *flags).stdout)

    def test_bad_values_and_impossible_topologies_are_refused_with_the_limit(self):
        for flags, phrase in {
            "--rate 100": "such as 100Gb/s",
            "--rate nan": "such as 100Gb/s",
            "--rate 9Tb/s": "to 1600Gb/s",
            "--round-trip 10": "with its unit",
            "--round-trip -1us": "up to 2s",
            "--loss 100%": "up to 50%",
            "--mtu 576": "from 1072",
            "--queue 1": "from 16K",
            "--seed -1": "whole number",
            "--hosts 0": "from 1 to 4096",
            "--hosts 5000": "from 1 to 4096",
            "--hosts 1024 --ranks-per-host 8": "8192 ranks, and the limit is 4096",
            "--hosts 4 --ranks 3": "make 3 hosts and not 4",
            "--rails 13": "to 12",
            "--rails 0": "cannot all reach each other",
            "--preset maia --rails 4": "13 cables for a host, and the limit is 12",
            "--preset maia --hosts 6": "a multiple of 4",
            "--preset tpu": "the only one is maia",
            "--direct-links 2": "add --direct-group",
            "--oversubscription 2:1": "add --hosts-per-switch",
            "--oversubscription 1:0 --hosts-per-switch 1": "from 1:1",
            "--slow-rank 2:1ms": "ranks are 0 to 1",
            "--slow-rank 1": "such as 1:5ms",
            "--cut-rail 0:1ms": "the only rail",
            "--cut-rail 2:1ms --rails 2": "--rails is 2",
            "--hosts 4096 -b 512G -e 512G -c 1": "the limit on this host is",
            "--hosts 2 -e 2T": "the limit is 1T",
            "--frequency 3": "see mccl sim --help",
        }.items():
            with self.subTest(flags):
                self.assert_refused(f"sim all_reduce {flags}", phrase)
        self.assert_refused("sim all_to_allv --hosts 4096 -b 64G -e 64G", "the limit on this host")
        self.assert_refused("sim", "as in: mccl sim all_reduce")

    def test_the_command_says_if_its_program_is_missing(self):
        alone = shutil.copy(MCCL, self.folder)
        done = subprocess.run(
            [alone, "sim", "barrier"], capture_output=True, text=True, check=False
        )
        self.assertEqual(done.returncode, 1)
        self.assertIn("mccl-sim", done.stderr)


if __name__ == "__main__":
    unittest.main()
