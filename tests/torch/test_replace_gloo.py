"""MCCL_REPLACE_GLOO, and the names under which the backend is registered."""

import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.profiler import ProfilerActivity, profile

import mccl_torch
from ranks import cpu_backend, eventually, raises_promptly, seconds


def train_one_step(job, group=None):
    model = DistributedDataParallel(torch.nn.Linear(2, 1, bias=False), process_group=group)
    model(torch.full((1, 2), float(job.rank))).sum().backward()
    members = dist.get_process_group_ranks(group or dist.group.WORLD)
    assert model.module.weight.grad.tolist() == [[sum(members) / len(members)] * 2]
    return model


def test_the_variable_alone_replaces_gloo(launch_once, monkeypatch):
    monkeypatch.setenv("MCCL_REPLACE_GLOO", " True")
    source = """
        print(dist.group.WORLD._get_backend(torch.device("cpu")).name(), dist.get_backend())
        dist.barrier()
    """
    assert launch_once.program(source, backend="gloo") == [(0, "mccl gloo\n")] * 2


@pytest.mark.parametrize("value", [None, "0", '"0"'])
def test_without_the_variable_nothing_is_replaced_or_loaded(monkeypatch, value):
    loaded = ["mccl_torch"]
    monkeypatch.delenv("MCCL_REPLACE_GLOO", raising=False)
    if value:
        monkeypatch.setenv("MCCL_REPLACE_GLOO", value)
        loaded.append("mccl_torch._settings")
    source = f"""if True:
        import sys, torch, torch.distributed as dist
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        assert dist.group.WORLD._get_backend(torch.device("cpu")).name() == "gloo"
        assert dist.ProcessGroupGloo.__module__.startswith("torch")
        assert "MCCL" not in dist.Backend._plugins
        assert sorted(name for name in sys.modules if "mccl" in name) == {loaded}
        dist.destroy_process_group()
    """
    subprocess.run([sys.executable, "-c", source], check=True, timeout=90)


def test_a_value_that_is_not_valid_is_reported(launch_once, monkeypatch):
    def body(job):
        monkeypatch.setenv("MCCL_REPLACE_GLOO", "ture")
        mccl_torch._on_torch_import()
        with raises_promptly(dist.DistBackendError, "MCCL_REPLACE_GLOO.*did you mean true"):
            job.join("gloo")

    launch_once(body, 1, join=False)


@pytest.mark.parametrize("name", ["gloo", "GLOO", "cpu:gloo", None])
def test_every_way_to_ask_for_gloo_gets_mccl(launch_once, name):
    def body(job):
        job.join_as_gloo(name)
        for group in (dist.group.WORLD, dist.new_group(), dist.new_group(backend="gloo")):
            assert cpu_backend(group).name() == "mccl"
            assert isinstance(cpu_backend(group), dist.ProcessGroupGloo)
            train_one_step(job, group)
        assert dist.get_backend(group) == group.name() == "gloo"

    launch_once(body, 2, join=False)


def test_a_program_may_construct_the_class_itself(launch_once):
    def body(job):
        job.join_as_gloo()
        from torch.distributed.distributed_c10d import ProcessGroupGloo

        options = ProcessGroupGloo._Options()
        options._timeout = seconds(77)
        options._devices = [ProcessGroupGloo.create_device(interface="lo")]
        for index, (arguments, keywords) in enumerate(
            [([], {"timeout": seconds(77)}), ([77.0], {}), ([options], {})]
        ):
            store = dist.PrefixStore(f"own{index}", job.store)
            backend = ProcessGroupGloo(store, job.rank, job.size, *arguments, **keywords)
            assert (backend.name(), backend.options._timeout) == ("mccl", seconds(77))
            # These are the steps by which vLLM makes a group outside torch's global state.
            group = dist.ProcessGroup(store, job.rank, job.size)
            group._set_default_backend(dist.ProcessGroup.BackendType.GLOO)
            backend._set_sequence_number_for_group()
            group._register_backend(torch.device("cpu"), group.BackendType.GLOO, backend)
            tensor = torch.ones(2)
            group.allreduce([tensor]).wait()
            assert tensor.tolist() == [job.size] * 2
            assert group._get_sequence_number_for_group() == 1
            group.shutdown()

    launch_once(body, 2, join=False)


def test_a_subclass_of_gloo_stays_gloo(launch_once):
    def body(job):
        job.join_as_gloo()

        class Own(dist.ProcessGroupGloo):
            pass

        own = Own(dist.HashStore(), 0, 1)
        assert own.name() == "gloo"
        assert isinstance(own, dist.ProcessGroupGloo)
        assert not isinstance(cpu_backend(), Own)
        assert not isinstance(cpu_backend(dist.new_group(backend="mccl")), dist.ProcessGroupGloo)

    launch_once(body, 1, join=False)


def test_tensors_on_other_devices_go_to_the_real_gloo(launch_once):
    """Without a GPU, the evidence is Gloo's own refusal of a meta tensor."""

    def is_of_others(thread):
        try:
            return not (thread / "comm").read_text().startswith("mccl")
        except (FileNotFoundError, ProcessLookupError):  # It has just ended.
            return False

    def threads_of_others():
        return sum(map(is_of_others, Path("/proc/self/task").iterdir()))

    def body(job):
        before = threads_of_others()
        job.join_as_gloo()
        job.check_group_works()
        eventually(lambda: threads_of_others() == before)
        backend, tensor = cpu_backend(), torch.ones(2, device="meta")
        assert dist.group.WORLD._get_backend(torch.device("cuda")).name() == "mccl"
        for call in (backend.allreduce, backend.broadcast, backend.reduce):
            with pytest.raises(RuntimeError, match=r"ProcessGroupGloo::.*unsupported device"):
                call([tensor])
        assert threads_of_others() > before
        dist.barrier()
        job.check_group_works()

    launch_once(body, 2, join=False)


def test_ddp_reports_the_backend_that_was_asked_for(launch_once):
    def body(job):
        job.join_as_gloo()
        data = train_one_step(job)._get_ddp_logging_data()
        assert (data["backend_name"], data["rank"], data["world_size"]) == ("gloo", job.rank, 2)

    launch_once(body, 2, join=False)


def test_splits_of_a_replacement_are_replacements(launch_once):
    def body(job):
        job.join_as_gloo("cpu:gloo")
        alone = dist.group.WORLD.split_group([job.rank], group_name="alone")
        assert isinstance(cpu_backend(alone), dist.ProcessGroupGloo)
        assert (cpu_backend(alone).name(), alone.size()) == ("mccl", 1)
        alone.shutdown()

    launch_once(body, 2, join=False)


def test_torchs_debug_wrapper_works_on_a_replacement(launch_once):
    def body(job):
        dist.set_debug_level(dist.DebugLevel.DETAIL)
        job.join_as_gloo()
        train_one_step(job)
        with raises_promptly(RuntimeError, "Detected mismatch between collectives"):
            dist.all_reduce(torch.ones(1 + job.rank))

    launch_once(body, 2, join=False)


def test_profiler_events_carry_the_name_that_was_asked_for(launch_once):
    def body(job):
        job.join_as_gloo()
        own = dist.new_group(backend="mccl")
        with profile(activities=[ProfilerActivity.CPU]) as profiler:
            dist.all_reduce(torch.ones(1))
            dist.broadcast(torch.ones(1), 0, async_op=True).wait()
            dist.barrier(own)
        names = {event.name for event in profiler.events() if event.name[:5] in ("gloo:", "mccl:")}
        assert names == {"gloo:all_reduce", "gloo:broadcast", "mccl:barrier"}
        assert all(event.is_async for event in profiler.events() if event.name[:5] == "gloo:")

    launch_once(body, 2, join=False)


@pytest.mark.parametrize("wait_all", [False, True])
def test_a_monitored_barrier_fails_in_gloos_words(launch_once, wait_all):
    def body(job):
        job.join_as_gloo()
        expected = {
            0: "Ranks 2, 3 failed to pass" if wait_all else r"Rank 2 failed to pass.*missing: 3",
            1: "Rank 1 successfully reached monitoredBarrier.*failed to pass",
        }
        job.meet("ready")
        if job.rank in expected:
            with raises_promptly(dist.DistBackendError, expected[job.rank]):
                dist.monitored_barrier(timeout=seconds(2), wait_all_ranks=wait_all)
        job.meet("seen")

    launch_once(body, 4, join=False)


@pytest.mark.parametrize("name", ["mccl_cpu", "cpu:mccl_cpu", "cpu:mccl,cuda:gloo"])
def test_other_ways_to_name_the_backend(launch_once, name):
    def body(job):
        job.join(name)
        assert cpu_backend().name() == "mccl"
        train_one_step(job)

    launch_once(body, 2, join=False)


def test_a_name_that_another_package_has_taken_is_left_to_it(launch_once):
    def theirs(*_arguments):
        raise NotImplementedError

    def body(job):
        dist.Backend.register_backend("mccl", theirs, devices=["cpu"])
        with pytest.warns(UserWarning, match=f'{__name__} has already registered.*"mccl_cpu"'):
            mccl_torch.register()
        assert dist.Backend._plugins["MCCL"].creator_fn is theirs
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "mccl")
            job.join("mccl_cpu")
        job.check_group_works()

    launch_once(body, 2, join=False)


def test_a_program_that_asks_for_the_taken_name_is_told(launch_once):
    def theirs(*_arguments):
        raise NotImplementedError

    def body(job):
        dist.Backend.register_backend("mccl", theirs, devices=["cpu"])
        clash = pytest.warns(UserWarning, match=f'{__name__} has already registered.*"mccl_cpu"')
        with clash, pytest.raises(NotImplementedError):
            job.join("mccl")

    launch_once(body, 1, join=False)


def test_another_package_that_offers_the_name_is_reported(launch_once, monkeypatch, tmp_path):
    def body(_job):
        monkeypatch.syspath_prepend(tmp_path)
        with pytest.warns(UserWarning, match='rival also offers.*"mccl_cpu"'):
            mccl_torch.register()

    metadata = tmp_path / "rival-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: rival\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[torch.distributed.backends]\nmccl = rival:add\n")
    launch_once(body, 1, join=False)
