"""include/mccl/nccl.h stays complete against mccl.h, and cannot be mixed with CUDA's headers."""

import re
import subprocess
import unittest
from pathlib import Path

INCLUDE = Path(__file__).resolve().parents[2] / "include"

# The names in mccl.h that NCCL does not have. They get no NCCL name, since a program that was
# written for NCCL may have defined that name itself.
OWN_NAMES = r"""
    mccl(Stream|Semaphore|Log|Bit|RecvStatus)\w*  MCCL_(MAX_|RECV_STATUS_)\w+
    mccl(AllGather|Gather|Scatter|ReduceScatter|AlltoAll)v  mccl(Send|Recv)Tagged
    mcclAllGatherSignal  mcclReduceScatterIndexed  mcclBarrier  mcclInt16
    mcclComm(InitFromEnv|CreateGroup|[GS]etTimeout|SetWaitHook|AgreeOnFailed|GetDeadRanks)
    mcclGet(Algorithm)?Info  mcclReportUnsupported  mcclHostFn_t  mcclLaunchHostFunc
    MCCL_(H|API|CONFIG_MAGIC|ANY_SOURCE|SHRINK_MAJORITY)  mcclMemcpyAsync
"""


def code_of(header):
    return re.sub(r"/\*.*?\*/", "", (INCLUDE / header).read_text(), flags=re.DOTALL)


def compile_errors(source):
    command = ["cc", "-fsyntax-only", "-I", INCLUDE / "mccl", "-x", "c", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    return done.stderr if done.returncode else ""


class NcclHeaderTest(unittest.TestCase):
    def test_each_name_that_nccl_has_is_mapped(self):
        names = set(re.findall(r"\b(?:mccl[A-Z]|MCCL_)\w+", code_of("mccl.h")))
        shared = {name for name in names if not re.fullmatch("|".join(OWN_NAMES.split()), name)}
        expected = {re.sub("^mccl", "nccl", re.sub("^MCCL", "NCCL", name)) for name in shared}
        self.assertGreater(len(expected), 80)
        self.assertEqual(expected - set(re.findall(r"\w+", code_of("mccl/nccl.h"))), set())

    def test_each_alias_has_the_name_of_its_target(self):
        aliases = re.findall(
            r"#define (?:nccl|NCCL)(\w+) (?:mccl|MCCL)(\w+)\n", code_of("mccl/nccl.h")
        )
        self.assertGreater(len(aliases), 70)
        self.assertEqual([pair for pair in aliases if pair[0] != pair[1]], [])

    def test_cuda_is_refused_in_either_order(self):
        cuda = "#define __DRIVER_TYPES_H__\ntypedef struct CUstream_st *cudaStream_t;\n"
        nccl = "#include <nccl.h>\n"
        self.assertEqual(compile_errors(nccl), "")
        for source in cuda + nccl, nccl + cuda:
            self.assertIn("cannot be used with CUDA's headers", compile_errors(source))


if __name__ == "__main__":
    unittest.main()
