"""These tests run against the installed package: see `scripts/test torch`."""

import os

os.environ.update(OMP_NUM_THREADS="1", MCCL_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo")

import pytest
import torch._dynamo  # noqa: F401 (DDP imports it, which would take every rank seconds)
import torch.distributed as dist

pytest.register_assert_rewrite("ranks")

from mccl_torch._extension import load  # noqa: E402
from ranks import Launcher  # noqa: E402

# The tests use the present names of these collectives, which an older torch lacks.
if not hasattr(dist, "all_gather_single"):
    dist.all_gather_single = dist.all_gather_into_tensor
    dist.reduce_scatter_single = dist.reduce_scatter_tensor


@pytest.fixture(scope="session", autouse=True)
def compiled_backend():
    """Compiles before any test's clock runs."""
    return load().__file__


@pytest.fixture(params=["shm", "udp"])
def transport(request, monkeypatch):
    monkeypatch.setenv("MCCL_TRANSPORT", request.param)


@pytest.fixture
def launch(transport, tmp_path):
    return Launcher(tmp_path)


@pytest.fixture
def launch_once(tmp_path):
    """For behaviour in which the transport has no part."""
    return Launcher(tmp_path)
