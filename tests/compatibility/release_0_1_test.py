"""Holds a build to release 0.1: release_0_1_test.py MCCL OLD_PROGRAM NEW_PROGRAM [TEST...]

MCCL is the `mccl` command. The programs are release_0_1/program, compiled against that release's
headers and against today's.
"""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import outputs
from outputs import TIMEOUT_SECONDS

RELEASE = Path(__file__).resolve().parent / "release_0_1"
HEADERS_SHA256 = "b8520c07a9017158f2ca114c24dfdfe04db4b4bf2c43ac730835cde5cb6de59d"

OPERATIONS = """all_reduce reduce broadcast bcast all_gather gather scatter reduce_scatter
    all_to_all AllToAll barrier sendrecv send recv all_gatherv gatherv scatterv reduce_scatterv
    all_to_allv"""
TYPES = """int8 char uint8 int16 int32 int uint32 int64 uint64 half float16 float float32 double
    float64 bfloat16 bf16 f8e4m3 float8e4m3 f8e5m2 float8e5m2 all"""
OPERATORS = "sum prod max min avg mulsum and or xor all"
MX_FORMATS = "mx9 mx6 mx4 mxfp8-e4m3 mxfp8-e5m2 mxfp6-e3m2 mxfp6-e2m3 mxfp4 mxint8"

# A job runs with each of these values.
SETTINGS = {
    "MCCL_TRANSPORT": ["auto", "shm", "udp", " UDP ", ""],
    "MCCL_ALGO": ["auto", "ring", "mesh"],
    "MCCL_TIMEOUT": ["600", "90.5", "90000ms", "90s", "2min", "1h"],
    "MCCL_SOCKET_IFNAME": ["lo", "=lo"],
    "MCCL_PORT_RANGE": ["21000-21999"],
    "MCCL_HOSTID": ["any text"],
    "MCCL_CIPHER": ["auto", "openssl"],
    "MCCL_SHM_WAY": ["auto", "copy", "bypass", "lend"],
    "MCCL_TILE_BYTES": ["auto", "4k", "8KB", "64KiB", "262144"],
    "MCCL_DEBUG": ["none", "warn", "info", "VERSION", "ABORT", "TRACE"],
}
# These need hardware or libraries that a build may lack, so they are only parsed.
PARSED_SETTINGS = {
    "MCCL_TRANSPORT": ["verbs"],
    "MCCL_SOCKET_IFNAME": ["eth,ib", "=eth0,eth1", "^docker", "^=eth1"],
    "MCCL_IB_HCA": ["mlx5", "=mlx5_0:1,mlx5_1", "^rxe"],
    "MCCL_IB_GID_INDEX": ["auto", "0", "255"],
    "MCCL_CIPHER": ["ipsec-mb"],
}
LAUNCHER_VARIABLES = [  # the rank, the size, and what says that all ranks are local
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE=2"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS=2"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_NODES=1"),
    ("SLURM_PROCID", "SLURM_NTASKS", "SLURM_NNODES=1"),
]


def fields_of(value, path=""):
    """Return the path and the JSON type of everything in `value`, without list indices."""
    if isinstance(value, dict):
        return set().union(*(fields_of(item, f"{path}.{key}") for key, item in value.items()))
    if isinstance(value, list):
        return set().union(*(fields_of(item, f"{path}[]") for item in value))
    return {(path, "number" if type(value) in (int, float) else type(value).__name__)}


class ReleaseTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def mccl(self, *arguments, status=0, **env):
        done = subprocess.run(
            [MCCL, *arguments],
            cwd=self.folder,
            env=os.environ | env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )
        self.assertEqual(done.returncode, status, f"{arguments} {env}: {done.stderr}")
        return done.stdout

    def bench(self, arguments, **env):
        report = json.loads(self.mccl("bench", *f"-n 1 -w 0 -J - {arguments}".split(), **env))
        self.assertEqual(report["wrong"], 0)
        return report


class ProgramTest(ReleaseTest):
    def test_the_headers_are_those_of_the_release(self):
        text = b"".join(path.read_bytes() for path in sorted(RELEASE.glob("include/*.h")))
        self.assertEqual(hashlib.sha256(text).hexdigest(), HEADERS_SHA256)

    def test_the_program_uses_every_public_name(self):
        def code(pattern):
            text = "".join(path.read_text() for path in RELEASE.glob(pattern))
            return re.sub(r"(?s)/\*.*?\*/", "", text)

        public = set(re.findall(r"\b(?:mccl[A-Z]|MCCL_)\w+", code("include/*.h")))
        guards = {name for name in public if name.endswith("_H")}
        internal = {"MCCL_API", "mcclComm", "mcclStream", "mcclSemaphore"}
        used = set(re.findall(r"\w+", code("program/*")))
        self.assertEqual(public - guards - internal - used, set())

    def test_the_program_runs_with_and_without_being_rebuilt(self):
        for program, transport in (OLD_PROGRAM, "shm"), (OLD_PROGRAM, "udp"), (NEW_PROGRAM, "auto"):
            output = self.mccl("run", "-n", "3", program, MCCL_TRANSPORT=transport)
            self.assertEqual(output.count("passed"), 3)

    def test_every_launcher_can_start_it(self):
        torchrun = "-u RANK -u WORLD_SIZE -u LOCAL_WORLD_SIZE -u MASTER_ADDR"
        for rank, size, local in LAUNCHER_VARIABLES:
            script = f'exec env {torchrun} {rank}=$RANK {size}=2 {local} "$0" name'
            output = self.mccl("run", "-n", "2", "sh", "-c", script, OLD_PROGRAM)
            self.assertCountEqual(output.splitlines(), ["rank 0 passed", "rank 1 passed"])


class CommandTest(ReleaseTest):
    def test_help_and_version(self):
        self.assertRegex(self.mccl("--version"), r"^mccl \d+\.\d+\.\d+\n")
        for command in [], ["run"], ["bench"], ["keygen"], ["info"], ["smi"]:
            for flag in "-h", "--help":
                self.assertIn("usage: mccl", self.mccl(*command, flag))
        self.assertIn("usage: mccl", self.mccl("help"))
        self.mccl("run", status=2)

    def test_the_flags_of_run(self):
        script = "echo $RANK $LOCAL_RANK $WORLD_SIZE $LOCAL_WORLD_SIZE $GROUP_RANK $MASTER_ADDR"
        for flags in "-n 2 -b", "-np 2 --bind", "--ranks 2 --grace 1":
            output = self.mccl("run", *flags.split(), "sh", "-c", script)
            expected = ["0 0 2 2 0 127.0.0.1", "1 1 2 2 0 127.0.0.1"]
            self.assertCountEqual(output.splitlines(), expected)
        for flag in "-k", "--keep-going":
            self.mccl("run", "-n", "2", flag, "sh", "-c", "[ $RANK = 0 ] || kill -9 $$")
        self.mccl("run", "-n", "1", "sh", "-c", "exit 7", status=7)

    def test_the_flags_of_bench(self):
        short = (
            "-b 1K -e 3KiB -i 2k -d int32 -o max -r 2 -R 1 -n 3 -w 2 -m 4 -a 3 -c 2 -g 1 -t 1 -J"
        )
        long = """--minbytes 1K --maxbytes 3KiB --stepbytes 2k --datatype int32 --op max --root 2
            --local_register 1 --iters 3 --warmup_iters 2 --agg_iters 4 --average 3 --check 2
            --ngpus 1 --nthreads 1 --output_file"""
        expected = {"ranks": 3, "buffers": "mcclMemAlloc", "iterations": 3, "warmups": 2}
        expected |= {"calls_per_group": 4, "average": "max", "checks": 2, "wrong": 0}
        for flags in short, long:
            report = json.loads(self.mccl("bench", "reduce", "--ranks", "3", *flags.split(), "-"))
            self.assertEqual({key: report[key] for key in expected}, expected)
            rows = [(r["size"], r["type"], r["redop"], r["root"]) for r in report["results"]]
            self.assertEqual(rows, [(1024, "int32", "max", 2), (3072, "int32", "max", 2)])
        for flag in "-f", "--stepfactor":
            report = self.bench(f"broadcast -b 8 -e 24 {flag} 3 -r all")
            rows = [(row["size"], row["root"]) for row in report["results"]]
            self.assertEqual(rows, [(8, 0), (24, 0), (8, 1), (24, 1)])
        for number, name in enumerate(["rank0", "mean", "min", "max"]):
            self.assertEqual(self.bench(f"barrier -a {number}")["average"], name)

    def test_the_names_that_bench_takes(self):
        for flag, names in [
            ("", OPERATIONS),
            ("all_reduce --ranks 1 -d", TYPES),
            ("all_reduce --ranks 1 -d int32 -o", OPERATORS),
            ("all_reduce --ranks 1 --wire", MX_FORMATS),
        ]:
            for name in names.split():
                self.assertTrue(self.bench(f"{flag} {name} -b 256 -e 256")["results"])

    def test_the_flags_of_smi(self):
        for flags in "-c -j", "--calls --json":
            self.assertEqual(json.loads(self.mccl("smi", *flags.split()))["format"], 1)
        for flag in "-w", "--watch":
            with subprocess.Popen([MCCL, "smi", flag, "-j"], stdout=subprocess.PIPE) as watch:
                lines = [watch.stdout.readline() for _ in range(2)]
                watch.terminate()
            self.assertEqual([json.loads(line)["format"] for line in lines], [1, 1])

    def test_every_setting_is_accepted(self):
        for name, values in SETTINGS.items():
            for value in values:
                self.bench("all_reduce -b 64K -e 64K", **{name: value})
        for name, values in PARSED_SETTINGS.items():
            for value in values:
                self.assertRegex(self.mccl("info", **{name: value}), rf"{name} +{re.escape(value)}")

    def test_no_setting_is_merely_ignored(self):
        free_text = {"MCCL_HOSTID", "MCCL_IB_HCA", "MCCL_SOCKET_IFNAME"}
        for name in (SETTINGS | PARSED_SETTINGS).keys() - free_text:
            self.mccl("info", status=1, **{name: "nonsense"})
        apart = 'MCCL_HOSTID=$RANK MCCL_TRANSPORT=shm exec "$0" name'
        self.mccl("run", "-n", "2", "sh", "-c", apart, OLD_PROGRAM, status=1)


class FilesTest(ReleaseTest):
    def load_both(self, name):
        """Return the release's version of a JSON file, and today's."""
        return [json.loads((at / name).read_text()) for at in (RELEASE / "outputs", self.folder)]

    def assert_keeps_fields(self, old, new):
        self.assertEqual(fields_of(old) - fields_of(new), set())

    def test_the_key_file_admits_a_job(self):
        old_key = Path(shutil.copy(RELEASE / "outputs/job.key", self.folder / "key0"))
        old_key.chmod(0o600)  # Git does not keep the mode
        self.bench("all_reduce -e 8", MCCL_KEY_FILE=str(old_key), MCCL_TRANSPORT="udp")

        self.mccl("keygen", "key1")
        for key in old_key, self.folder / "key1":
            self.assertRegex(key.read_text(), r"\A[0-9a-f]{64}\n\Z")
        different_keys = 'MCCL_KEY_FILE=key$RANK MCCL_TIMEOUT=1 exec "$0" name'
        self.mccl("run", "-n", "2", "sh", "-c", different_keys, OLD_PROGRAM, status=1)

    def test_the_benchmark_keeps_its_fields_and_their_meanings(self):
        outputs.write_bench(MCCL, self.folder)
        old, new = self.load_both("bench.json")
        self.assert_keeps_fields(old, new)
        for key in old.keys() - {"mccl", "results", "average_busbw_gbps"}:
            self.assertEqual(old[key], new[key])
        for old_row, new_row in zip(old["results"], new["results"], strict=True):
            for key in old_row.keys() - {"out_of_place", "in_place"}:
                self.assertEqual(old_row[key], new_row[key])
            for row in old_row, new_row:
                nanoseconds = 1000 * row["in_place"]["time_us"]
                self.assertAlmostEqual(
                    row["in_place"]["algbw_gbps"] * nanoseconds / row["size"], 1, 3
                )

    def test_smi_and_traces_keep_their_fields(self):
        # A job replaces a file only if it recognises it as a trace.
        shutil.copy(RELEASE / "outputs/trace.json", self.folder)
        outputs.write_smi_and_trace(MCCL, OLD_PROGRAM, self.folder, self.folder.name)

        old, new = self.load_both("smi.json")
        self.assert_keeps_fields(old, new)
        self.assertEqual(old["format"], new["format"])

        old, new = self.load_both("trace.json")
        self.assertNotEqual(old, new)
        self.assertEqual(*(trace["otherData"]["mccl_trace_format"] for trace in (old, new)))
        for trace in old, new:
            events = {}
            for event in trace["traceEvents"]:
                events.setdefault((event["ph"], event.get("cat"), event["name"]), []).append(event)
            trace["traceEvents"] = events
        self.assert_keeps_fields(old, new)


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    for setting in [name for name in os.environ if name.startswith("MCCL_")]:
        del os.environ[setting]
    os.environ["MCCL_SOCKET_IFNAME"] = "lo"
    MCCL, OLD_PROGRAM, NEW_PROGRAM = (Path(argument).resolve() for argument in sys.argv[1:4])
    unittest.main(argv=[sys.argv[0], *sys.argv[4:]])
