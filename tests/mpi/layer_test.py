"""Unedited MPI programs under libmccl_mpi.so, with Debian's Open MPI and MPICH.

MPI_BUILDS names a folder that has, for each of the two, a folder with the layer and the programs.
"""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

HERE = Path(__file__).parent
BUILDS = Path(os.environ["MPI_BUILDS"])
LAUNCHERS = {
    "openmpi": ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe"],
    "mpich": ["mpirun.mpich"],
}
LIBRARIES = {"openmpi": "libmpi.so.40", "mpich": "libmpich.so.12"}
# Open MPI stays on this host's loopback, and MPICH's UCX on shared memory.
LOCAL = {"OMPI_MCA_btl": "self,vader", "OMPI_MCA_oob_tcp_if_include": "lo", "UCX_TLS": "self,sm"}
# Open MPI 4.1's tuned collectives hang in MPI_Allgatherv on three ranks whose types differ.
LOCAL["OMPI_MCA_coll"] = "^tuned"
TIMEOUT_SECONDS = 240


@dataclass
class Mpi:
    family: str

    @property
    def layer(self):
        return BUILDS / self.family / "libmccl_mpi.so"

    @property
    def other(self):
        return next(Mpi(family) for family in LAUNCHERS if family != self.family)

    def program(self, name):
        return BUILDS / self.family / f"mpi_{name}"

    def ranks(self, count, *command, **variables):
        variables = {"LD_PRELOAD": self.layer, "MCCL_DEBUG": "info"} | variables
        settings = [f"{name}={value}" for name, value in variables.items()]
        return ["-n", str(count), "env", *settings, *command]

    def command(self, arguments):
        return ["timeout", "-k", "5", str(TIMEOUT_SECONDS), *LAUNCHERS[self.family], *arguments]

    def launch(self, arguments, succeeds=True):
        command = self.command(arguments)
        done = subprocess.run(command, env=os.environ | LOCAL, capture_output=True, text=True)
        assert done.returncode != 124, "it hangs\n" + done.stdout + done.stderr
        assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
        return done

    def run(self, count, name, *arguments, succeeds=True, **variables):
        return self.launch(self.ranks(count, self.program(name), *arguments, **variables), succeeds)


@pytest.fixture(params=LAUNCHERS)
def mpi(request):
    return Mpi(request.param)


def taken_and_passed(log):
    taken, passed = re.search(r"MPI rank 0: MCCL took (\d+) .* passed on (\d+)", log).groups()
    return int(taken), int(passed)


@pytest.mark.parametrize("ranks, transport", [(2, "shm"), (2, "udp"), (3, "shm")])
def test_results_equal_the_mpis_own(mpi, ranks, transport):
    done = mpi.run(ranks, "same_results", MCCL_TRANSPORT=transport)
    assert taken_and_passed(done.stderr) == (int(done.stdout), 0)


@pytest.mark.parametrize(
    "scene, ranks",
    [
        ("pending_receive", 3),
        ("passive_target", 2),
        ("many_communicators", 3),
        ("threads", 2),
        ("same_bits", 4),
        ("odd_types", 3),
        ("overlapping_buffers", 2),
        ("huge_element", 2),
        ("finalize_callback", 2),
        ("early_root", 3),
        ("inside_mccl_group", 2),
    ],
)
def test_awkward_programs(mpi, scene, ranks):
    taken, _ = taken_and_passed(mpi.run(ranks, "awkward", scene).stderr)
    assert taken > 0


def test_callbacks_of_freed_communicators_leave_no_splits_behind(mpi):
    log = mpi.run(2, "awkward", "free_callback").stderr
    assert taken_and_passed(log) == (20, 0)
    # The layer's own communicator, MPI_COMM_WORLD, and one that all the duplicates reuse.
    assert log.count("rank 0 of 2 has joined") == 3


def test_a_rank_without_the_layer_is_named(mpi):
    # That rank's MPI_Comm_dup must not be taken for its part in the layer's start.
    command = [mpi.program("awkward"), "same_bits"]
    parts = [*mpi.ranks(2, *command), ":", *mpi.ranks(1, *command, LD_PRELOAD="")]
    with subprocess.Popen(
        mpi.command(parts), env=os.environ | LOCAL, stderr=subprocess.PIPE, text=True
    ) as job:
        first_line = job.stderr.readline()
        job.terminate()
    assert "rank 2 does not seem to have loaded libmccl_mpi.so" in first_line


def test_a_clean_run_prints_nothing(mpi):
    done = mpi.run(2, "awkward", "one_sum", MCCL_DEBUG="")
    assert done.stdout + done.stderr == ""


def test_the_report_says_why_calls_were_passed_on(mpi, tmp_path):
    log = tmp_path / "log"
    mpi.run(3, "awkward", "passed_on", MCCL_DEBUG=" INFO", MCCL_DEBUG_FILE=log)
    assert taken_and_passed(log.read_text()) == (1, 7)
    reasons = "\n".join(re.findall(r"rank 0: 1 passed on because (.*)", log.read_text()))
    for word in "user-defined", "MINLOC", "double", "scan", "one rank", "intercomm", "non-blocking":
        assert word in reasons


def test_one_rank_runs_without_mccl(mpi):
    assert taken_and_passed(mpi.run(1, "awkward", "one_sum").stderr) == (0, 1)


def test_a_mismatch_ends_the_job_with_both_calls(mpi):
    said = mpi.run(2, "mistakes", "fatal_mismatch", succeeds=False, MCCL_DEBUG="").stderr
    assert re.search(r"MPI_Allreduce on MPI_COMM_WORLD.*count.*count", said)


def test_errors_go_to_the_communicators_handler(mpi):
    lines = mpi.run(3, "mistakes", "handled_mismatch").stdout.splitlines()
    assert len([line for line in lines if re.match("MPI_Allreduce on solver.*count", line)]) == 3


def test_bad_arguments_keep_their_error_classes(mpi):
    assert "sends 8 bytes to itself" in mpi.run(2, "mistakes", "bad_arguments").stdout


@pytest.mark.parametrize("scene", ["absent", "absent_from_first_call"])
def test_a_timeout_names_the_absent_rank(mpi, scene):
    lines = mpi.run(3, "mistakes", scene, MCCL_TIMEOUT=4).stdout.splitlines()
    assert len([line for line in lines if re.match("MPI_Barrier.*rank 2", line)]) == 2


def test_a_rank_that_has_finalized_is_named_without_a_timeout(mpi):
    assert "rank 1" in mpi.run(2, "mistakes", "finalized").stdout


@pytest.mark.parametrize("setting", ["", ' "" ', "1m"])
def test_lateness_is_no_error_unless_a_timeout_is_set(mpi, setting):
    log = mpi.run(2, "awkward", "one_sum", MCCL_TIMEOUT=setting).stderr
    assert ("without a deadline" in log) == (setting != "1m")


@pytest.mark.parametrize("rank", [0, 1])
def test_a_bad_setting_on_one_rank_ends_the_job(mpi, rank):
    command = [mpi.program("awkward"), "one_sum"]
    parts = [mpi.ranks(1, *command, MCCL_TRANSPORT="upd" if r == rank else "udp") for r in (0, 1)]
    assert "did you mean udp" in mpi.launch([*parts[0], ":", *parts[1]], succeeds=False).stderr


@pytest.mark.parametrize("support, runtime", [(True, True), (True, False), (False, True)])
def test_a_gpu_job_goes_to_the_mpi(mpi, tmp_path, support, runtime):
    claim, cuda = tmp_path / "claim.so", tmp_path / "libcudart.so.13"
    build = ["cc", "-shared", "-fPIC", HERE / "gpu_mock.c", "-o"]
    subprocess.run([*build, claim, "-DCLAIMS_SUPPORT"], check=True)
    subprocess.run([*build, cuda], check=True)
    command = [mpi.program("awkward"), "one_sum"]
    everywhere = f"{mpi.layer} {claim if support else ''}"
    first = mpi.ranks(1, *command, LD_PRELOAD=everywhere)
    second = mpi.ranks(1, *command, LD_PRELOAD=f"{everywhere} {cuda if runtime else ''}")
    log = mpi.launch([*first, ":", *second]).stderr
    assert taken_and_passed(log) == ((0, 1) if support and runtime else (1, 0))
    assert ("GPU runtime" in log) == (support and runtime)


def test_the_wrong_mpi_is_named(mpi):
    said = mpi.run(2, "awkward", "one_sum", succeeds=False, LD_PRELOAD=mpi.other.layer).stderr
    assert re.search(f"was built for .*, but this program uses .*{LIBRARIES[mpi.family]}", said)


@pytest.mark.parametrize("has_key", [False, True])
def test_a_job_across_hosts_without_a_key_warns_once(tmp_path, has_key):
    mpi, key = Mpi("mpich"), tmp_path / "key"
    subprocess.run([BUILDS / "mccl", "keygen", key], check=True, capture_output=True)
    # This makes MPICH treat each rank as a host.
    variables = {"MPIR_CVAR_NOLOCAL": 1, "MCCL_KEY_FILE": key if has_key else "", "MCCL_DEBUG": ""}
    said = mpi.run(2, "awkward", "same_bits", **variables).stderr
    assert said.count("MCCL_KEY_FILE is not set") == (0 if has_key else 1)


@pytest.mark.parametrize("binding", ["USE_HEADER", "USE_MODULE", "USE_F08"])
def test_fortran(mpi, tmp_path, binding):
    program = tmp_path / "program"
    build = [f"mpif90.{mpi.family}", f"-D{binding}", "-w", "-fallow-argument-mismatch"]
    subprocess.run([*build, HERE / "collectives.F90", "-o", program], check=True)
    assert taken_and_passed(mpi.launch(mpi.ranks(2, program)).stderr) == (16, 0)
    wrong = mpi.launch(mpi.ranks(2, program, LD_PRELOAD=mpi.other.layer), succeeds=False)
    assert re.search(f"was built for .*{LIBRARIES[mpi.family]}", wrong.stderr)


def test_mpi4py(mpi, tmp_path):
    # The wheel looks for MPICH under the name that it has outside Debian.
    mpich = subprocess.check_output(["cc", f"-print-file-name={LIBRARIES['mpich']}"], text=True)
    (tmp_path / "libmpi.so.12").symlink_to(mpich.strip())
    variables = {"MPI4PY_LIBMPI": LIBRARIES[mpi.family], "LD_LIBRARY_PATH": tmp_path}
    command = [sys.executable, "-m", "mpi4py", HERE / "with_mpi4py.py"]
    log = mpi.launch(mpi.ranks(3, *command, **variables)).stderr
    taken, passed = taken_and_passed(log)
    assert taken > 28 and passed == 28
    wrong = mpi.ranks(2, *command, **variables, LD_PRELOAD=mpi.other.layer)
    assert "was built for" in mpi.launch(wrong, succeeds=False).stderr


def test_the_build_says_that_it_skips_the_layer_without_an_mpi(tmp_path):
    command = [
        "cmake",
        "-S",
        HERE.parents[1],
        "-B",
        tmp_path,
        "-DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON",
        "-DMCCL_FETCH_IPSEC_MB=OFF",
    ]
    said = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert "libmccl_mpi.so is skipped" in said
