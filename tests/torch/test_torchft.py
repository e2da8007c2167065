"""ProcessGroupMCCL under the real torchft, with its lighthouse."""

import itertools
import sys
import time

import pytest
import torch
import torch.distributed as dist
import torchft
from torchft.checkpointing.pg_transport import PGTransport
from torchft.coordination import LighthouseServer

from mccl_torch.torchft import ProcessGroupMCCL
from ranks import JOB_SECONDS, die, seconds

HOST = "127.0.0.1"
LIGHTHOUSE, RETURNED = 3, 4  # These processes follow the three replicas that start.
STEPS_IN_EACH_PHASE = 3


def serve_lighthouse(job):
    server = LighthouseServer(
        bind=f"{HOST}:0", min_replicas=2, join_timeout_ms=10_000, heartbeat_timeout_ms=5000
    )
    job.store.set("lighthouse", f"http://{HOST}:{server.address().rpartition(':')[2]}")
    job.store.wait([f"weights/{rank}" for rank in (1, 2, RETURNED)])
    server.shutdown()


def make_replica(job, store):
    torch.manual_seed(job.rank)  # Only torchft's healing makes the weights equal.
    layer, group = torch.nn.Linear(8, 1), ProcessGroupMCCL(timeout=seconds(30))
    manager = torchft.Manager(
        pg=group,
        load_state_dict=layer.load_state_dict,
        state_dict=layer.state_dict,
        min_replica_size=2,
        rank=0,
        world_size=1,
        store_addr=HOST,
        store_port=store.port,
        hostname=HOST,
        lighthouse_addr=job.store.get("lighthouse").decode(),
        replica_id=f"replica_{job.rank % RETURNED}",
        checkpoint_transport=PGTransport(group, seconds(30), torch.device("cpu")),
    )
    optimizer = torchft.Optimizer(manager, torch.optim.SGD(layer.parameters(), lr=0.01))
    return manager, layer, optimizer


def test_a_replica_dies_and_returns(launch_once):
    def body(job):
        if job.rank == LIGHTHOUSE:
            serve_lighthouse(job)
            return
        if job.rank == RETURNED:
            job.store.wait(["two went on"])
        store = dist.TCPStore(HOST, 0, is_master=True, wait_for_workers=False)
        manager, model, optimizer = make_replica(job, store)
        if job.rank != RETURNED:
            job.meet("started", range(3))
        sizes, deadline = [], time.monotonic() + JOB_SECONDS
        while True:
            assert time.monotonic() < deadline
            before = manager.current_step()
            optimizer.zero_grad()
            loss = model(torch.randn(4, 8)).square().mean()
            if job.rank == 0 and sizes.count(3) == STEPS_IN_EACH_PHASE:
                manager.wait_quorum()
                die()
            loss.backward()
            # The replicas add up their votes to stop, so that all stop after the same step.
            votes = torch.tensor([float(job.rank == RETURNED and len(sizes) > STEPS_IN_EACH_PHASE)])
            for tensor in (model.weight.grad, model.bias.grad, votes):
                manager.allreduce(tensor).wait()
            optimizer.step()
            if manager.current_step() == before:
                continue
            sizes.append(manager.num_participants())
            if sizes[-STEPS_IN_EACH_PHASE:] == [2] * STEPS_IN_EACH_PHASE:
                job.store.set("two went on", "")
            if votes > 0:
                break
        if job.rank != RETURNED:
            assert [size for size, _ in itertools.groupby(sizes)][-3:] == [3, 2, 3]
        state = repr([manager.current_step(), *(p.tolist() for p in model.parameters())])
        job.store.set(f"weights/{job.rank}", state)
        assert {job.store.get(f"weights/{rank}").decode() for rank in (1, 2, RETURNED)} == {state}
        manager.shutdown()

    launch_once(body, 5, killed=[0], join=False)


def test_only_its_own_module_needs_torchft(launch_once):
    def body(job):
        for name in [name for name in sys.modules if name.startswith(("mccl_torch", "torchft"))]:
            del sys.modules[name]
        sys.modules["torchft"] = None
        import mccl_torch

        assert callable(mccl_torch.recover)
        with pytest.raises(ModuleNotFoundError, match="pip install torchft"):
            import mccl_torch.torchft

    launch_once(body, 1, join=False)
