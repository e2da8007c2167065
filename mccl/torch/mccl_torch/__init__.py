"""The "mccl" backend of torch.distributed: `dist.init_process_group("mccl")`.

Torch finds it through entry points, so a program need not import this package. Torch imports this
module whenever torch itself is imported, so everything else is imported only when it is needed.
"""

import functools
import os
import warnings
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

__all__ = ["recover", "register"]

_NAME, _SECOND_NAME = "mccl", "mccl_cpu"
_RECORDER_SIZES = ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")


def _create(request: Any, _backend_options: object) -> Any:
    from mccl_torch._group import create

    return create(request)


def _record_own_calls(name: str) -> None:
    """Keep torch from adding a flight recorder that nobody has asked for to this backend's groups.

    Newer versions do that unless a backend records its own calls, as this one can. That recorder
    takes two fifths of a small call's time.
    """
    from torch.distributed import distributed_c10d

    if not any(os.environ.get(size) for size in _RECORDER_SIZES):
        getattr(distributed_c10d, "_FR_SELF_RECORDING_BACKENDS", set[str]()).add(name)


def _register_as(name: str) -> None:
    import torch.distributed as dist

    _record_own_calls(name)
    dist.Backend.register_backend(name, _create, extended_api=True, devices=["cpu"])


def _register_second_name() -> None:
    _register_as(_SECOND_NAME)


def _warn_of_clash(problem: str) -> None:
    advice = f'To get MCCL\'s backend for CPU tensors in any case, ask for "{_SECOND_NAME}"'
    warnings.warn(f"mccl: {problem}. {advice}", stacklevel=3)


def _warn_if_taken() -> bool:
    import torch.distributed as dist

    taken = dist.Backend._plugins.get(_NAME.upper())
    if not taken or taken.creator_fn is _create:
        return False
    owner = getattr(taken.creator_fn, "__module__", None) or "another package"
    _warn_of_clash(f'{owner} has already registered a backend named "{_NAME}", which stays')
    return True


def register() -> None:
    """Make the backend known to torch.distributed, which normally calls this by itself.

    It is registered as "mccl_cpu", and also as "mccl" unless another package has taken that name.
    """
    from importlib.metadata import entry_points

    _register_second_name()
    if _warn_if_taken():
        return
    for entry in entry_points(group="torch.distributed.backends", name=_NAME):
        if entry.module != __name__:
            _warn_of_clash(
                f'{entry.module} also offers a backend named "{_NAME}", and which of the two '
                "torch picks depends on how they are installed"
            )
    _register_as(_NAME)


def recover(group: "ProcessGroup | None" = None, majority: bool = True) -> list[int]:
    """Shrink `group`, or the default group, in place to the ranks that have not failed.

    All survivors call this, and get the same ascending list of the ranks that died, left, or did
    not call within the group's timeout. The list has their old ranks in `group`. The survivors keep
    their order, and are numbered anew from 0.

    With `majority`, it raises DistBackendError unless more than half of the ranks survive, so that
    at most one side of a network partition goes on.
    """
    from mccl_torch._recover import recover_group

    return recover_group(group, majority)


def _register_when_named(backend_class: Any) -> None:
    """Act when a program names the backend, because torch does not always call `register` then.

    No torch calls it if another package has taken the name, and an older torch ignores the entry
    point group "torch.distributed.backends". Registering at once would not do, because the mere
    presence of a third-party backend changes which default backend the older versions choose for a
    group such as "cpu:gloo".
    """
    normalize = backend_class.__new__
    load_entry_point = getattr(backend_class, "_ensure_backend_registered", None)
    warn_once_if_taken = functools.cache(_warn_if_taken)

    def register_and_normalize(cls: type, name: str) -> Any:
        normalized = normalize(cls, name)
        named = {pair.rpartition(":")[2] for pair in normalized.split(",")}
        if _NAME in named:
            if load_entry_point:
                load_entry_point(_NAME)
            if _NAME.upper() not in backend_class._plugins:
                register()
            warn_once_if_taken()
        if _SECOND_NAME in named and _SECOND_NAME.upper() not in backend_class._plugins:
            _register_second_name()
        return normalized

    backend_class.__new__ = register_and_normalize


def _on_torch_import() -> None:
    import torch.distributed as dist

    if not dist.is_available():
        return
    _register_when_named(dist.Backend)
    if "MCCL_REPLACE_GLOO" not in os.environ:
        return
    from mccl_torch._settings import is_on

    if is_on("MCCL_REPLACE_GLOO"):
        from mccl_torch._gloo import replace_gloo

        replace_gloo()
        _record_own_calls("gloo")
