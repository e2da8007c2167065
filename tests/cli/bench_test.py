import json
import unittest

from command import BUILD, MCCL, CommandTest

QUICK = "-n 1 -w 0"
# Bus bandwidth over algorithm bandwidth on four ranks, as nccl-tests defines it.
BUS_FACTORS = {"all_reduce": 1.5}
BUS_FACTORS |= dict.fromkeys(["reduce", "broadcast", "sendrecv", "send", "recv"], 1)
for name in ("all_gather", "gather", "scatter", "reduce_scatter", "all_to_all"):
    BUS_FACTORS |= {name: 0.75, f"{name}v": 0.75}


def rows_of(table):
    return [line.split() for line in table.splitlines() if not line.startswith("#")]


class BenchTest(CommandTest):
    def bench(self, arguments, **options):
        done = self.mccl("bench", *f"{arguments} {QUICK} -J -".split(), **options)
        return json.loads(done.stdout)

    def test_the_table_has_the_columns_of_nccl_tests(self):
        done = self.mccl("bench", *f"AllGather --ranks 3 -b 1k -e 16KiB -f 4 {QUICK}".split())
        heading = "# size count type redop root" + " time algbw busbw #wrong" * 2
        self.assertIn(heading.split(), [line.split() for line in done.stdout.splitlines()])
        self.assertIn("# Out of bounds values : 0 OK\n", done.stdout)
        self.assertEqual(done.stderr, "")
        rows = rows_of(done.stdout)
        self.assertEqual([row[0] for row in rows], ["1020", "4092", "16380"])
        self.assertEqual(rows[0][1:5], ["85", "float", "none", "-1"])
        self.assertEqual({(len(row), row[8], row[12]) for row in rows}, {(13, "0", "0")})

    def test_every_operation_is_right_and_has_its_bus_bandwidth(self):
        for operation, factor in BUS_FACTORS.items():
            with self.subTest(operation):
                report = self.bench(f"{operation} --ranks 4 -b 0 -e 400000 -i 200000 -r all")
                self.assertEqual((report["format"], report["ranks"], report["wrong"]), (1, 4, 0))
                row = report["results"][-1]
                figures = row["out_of_place"]
                self.assertEqual(row["size"], 400000)
                self.assertAlmostEqual(figures["algbw_gbps"] * figures["time_us"] / 400, 1, 3)
                self.assertAlmostEqual(figures["busbw_gbps"] / figures["algbw_gbps"], factor, 3)
        self.assertEqual(len(self.bench("barrier")["results"]), 1)

    def test_every_type_and_operator_is_exact_under_either_algorithm(self):
        for ranks, algorithm in ((1, "auto"), (3, "ring"), (9, "mesh")):
            with self.subTest(ranks=ranks, algorithm=algorithm):
                arguments = f"all_reduce --ranks {ranks} -b 4k -e 4k -d all -o all"
                report = self.bench(arguments, env={"MCCL_ALGO": algorithm})
                kinds = {(row["type"], row["redop"]) for row in report["results"]}
                self.assertEqual((len(kinds), report["wrong"]), (7 * 9 + 6 * 6, 0))

    def test_uneven_forms_work_in_groups_on_an_odd_number_of_ranks_over_udp(self):
        for operation in ("all_to_allv", "reduce_scatterv", "gatherv"):
            arguments = f"{operation} --ranks 3 -b 1 -e 100k -f 10 -d int8 -m 3 -a 3 -c 2"
            self.assertEqual(self.bench(arguments, env={"MCCL_TRANSPORT": "udp"})["wrong"], 0)

    def test_buffers_can_come_from_the_library(self):
        report = self.bench("all_reduce --ranks 3 -b 0 -e 2M -i 1M -R 1")
        self.assertEqual((report["buffers"], report["wrong"]), ("mcclMemAlloc", 0))

    def test_mx_formats_keep_their_error_bounds(self):
        for operation, wire in (
            ("all_reduce", "mx9"),
            ("all_reduce", "mxfp4"),
            ("reduce_scatter", "mx6"),
            ("all_gather", "mxfp8-e4m3"),
            ("all_to_all", "mxint8"),
        ):
            report = self.bench(f"{operation} --wire {wire} --ranks 3 -e 80000 -f 10 -d all -o all")
            self.assertEqual((report["wire"], report["wrong"]), (wire, 0))
            self.assertEqual({row["type"] for row in report["results"]}, {"float", "bfloat16"})

    def test_a_wrong_element_is_counted_and_fails_the_run(self):
        preload = {
            "LD_PRELOAD": str(BUILD / "lib/libfaulty_all_reduce.so"),
            "ASAN_OPTIONS": "verify_asan_link_order=0",
        }
        for fault, flags in (
            ("output", ""),
            ("unwritten", ""),
            ("input", ""),
            ("output", "--wire mx9"),
        ):
            with self.subTest(fault=fault, flags=flags):
                env = preload | {"FAULT": fault}
                report = self.bench(f"all_reduce -b 200k -e 200k {flags}", env=env, status=1)
                row = report["results"][0]
                self.assertEqual((row["out_of_place"]["wrong"], row["in_place"]["wrong"]), (1, 1))
        self.assertIsNone(self.bench("all_reduce -e 8 -c 0", env=env)["wrong"])

    def test_under_a_launcher_it_is_one_rank_and_only_rank_0_prints(self):
        bench = [MCCL, "bench", "all_reduce", "-e", "8", "-J", "out.json"]
        self.assertEqual(len(rows_of(self.mccl("run", "-n", 3, *bench).stdout)), 1)
        self.assertEqual(json.loads((self.folder / "out.json").read_text())["ranks"], 3)
        done = self.mccl("run", "-n", 3, *bench, "--ranks", 2, status=2)
        self.assertIn("the launcher started 3", done.stderr)

    def test_a_batch_script_is_not_a_rank(self):
        env = {"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}
        self.assertEqual(self.bench("barrier --ranks 3", env=env)["ranks"], 3)

    def test_a_failed_run_keeps_the_old_json(self):
        (self.folder / "old.json").write_text("precious")
        env = {"MCCL_ALGO": "rnig"}
        self.assert_refused("bench barrier -J old.json", "did you mean ring?", status=1, env=env)
        self.assertEqual((self.folder / "old.json").read_text(), "precious")
        self.assert_refused("bench barrier -J no/such.json", "cannot write no/such.json", status=1)

    def test_mistakes_are_explained(self):
        for arguments, phrase in {
            "": "name one operation",
            "all_reduse": 'unknown operation "all_reduse"',
            "reduce -d float128": "unknown data type",
            "reduce -o xor": "need an integer type",
            "reduce -r 2": "the ranks are 0 to 1",
            "reduce -b 2M -e 1M": "is above -e",
            "reduce -b 8Q": "takes a size",
            "reduce -b -8": "takes a size",
            "reduce -e 1e30": "takes a size",
            "reduce -e 900T": "lower -e",
            "reduce -f 1": "from 2 to",
            "reduce -i 0": "at least 1",
            "reduce -n 0": "from 1 to",
            "reduce -g 8": "use --ranks",
            "reduce --ranks 4097": "from 1 to 4096",
            "send --ranks 3": "even number",
            "reduce --wire mx9": "--wire is for",
            "all_reduce --wire mx7": "mx9",
            "all_reduce --wire mx9 -o max": "sum or avg",
        }.items():
            self.assert_refused(f"bench {arguments}", phrase)

    def test_the_example_sums_the_ranks(self):
        done = self.mccl("run", "-n", 3, BUILD / "bin/all_reduce")
        expected = [f"rank {rank} of 3: the sum is 6" for rank in range(3)]
        self.assertEqual(sorted(done.stdout.splitlines()), expected)


if __name__ == "__main__":
    unittest.main()
