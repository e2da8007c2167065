"""PyTorch's own distributed_test.py, which ships inside torch, with MCCL in Gloo's place.

    MCCL_REPLACE_GLOO=1 pytest tests/torch/torchs_own_suite.py

Without the variable it runs on Gloo, which shows whether a failure is MCCL's. The file's name keeps
it out of a plain pytest run, because it takes several minutes.
"""

import multiprocessing
import os

os.environ["BACKEND"] = "gloo"
# Its tests of subgroups need eight ranks. A few others run only with WORLD_SIZE=4.
os.environ.setdefault("WORLD_SIZE", "8")

from torch.testing._internal.distributed import distributed_test


class TestOnGloo(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
    def setUp(self):
        super().setUp()
        # PyTorch spawns the ranks. Forking them saves each the seconds that its imports take.
        self._start_processes(multiprocessing.get_context("fork").Process)
