"""Loads the compiled backend, and declares the types of its functions."""

import ctypes
import functools
import importlib
import importlib.util
from datetime import timedelta
from typing import Any, Protocol, cast

import torch.distributed as dist

from mccl_torch._build import LIBRARY, BuildError, compiled_backend


class Communicator(Protocol):
    """The class of backend/communicator.hpp."""

    @property
    def rank(self) -> int: ...

    def create_group(
        self, ranks: list[int], tag: int, name: str, timeout: timedelta, /
    ) -> "Communicator": ...

    def abort(self) -> None: ...


class Extension(Protocol):
    """The functions of backend/module.cpp."""

    __file__: str
    Backend: type

    def check_mx_format(self, name: str, /) -> None: ...

    def exchange_gloo_typed_backend(self, group: dist.ProcessGroup, backend: Any, /) -> Any: ...

    def adopt_members(self, group: dist.ProcessGroup, backend: Any, /) -> None: ...

    def redirect_store(self, prefix_store: dist.Store, target: dist.Store, /) -> dist.Store: ...

    def store_answers(self, store: dist.Store, timeout: timedelta, /) -> bool: ...

    def dead_ranks_behind(self, text: str, /) -> list[int]: ...

    def make_options(self) -> Any: ...

    def make_unique_id(self) -> bytes: ...

    def start(
        self, unique_id: bytes, rank: int, size: int, id: str, name: str, timeout: timedelta, /
    ) -> Communicator: ...

    def make_unconnected(self, rank: int, size: int, timeout: timedelta, /) -> Communicator: ...

    def usable_parents(self) -> dict[str, Communicator]: ...

    def make_backend(
        self,
        communicator: Communicator,
        store: dist.Store,
        membership: str,
        name: str,
        options: Any,
        /,
    ) -> Any: ...


def _load_library() -> None:
    # A process can load only one libssl.so.3. If Python has a newer one than the system, as it does
    # under conda, that one must be loaded first, or a later `import ssl` would fail.
    if importlib.util.find_spec("_ssl"):
        importlib.import_module("_ssl")
    # Loading libmccl before the backend makes it bind to the libuv that it was linked with. As a
    # dependency of the backend, it could bind to the copy of libuv inside torch.
    ctypes.CDLL(str(LIBRARY))


def _add_failed_ranks(extension: Extension) -> None:
    """Give the attribute to torch's class, because torch makes most of these exceptions itself."""
    attribute = functools.cached_property(lambda error: extension.dead_ranks_behind(str(error)))
    attribute.__set_name__(dist.DistBackendError, "failed_ranks")
    setattr(dist.DistBackendError, "failed_ranks", attribute)  # noqa: B010 (mypy knows the class)


@functools.cache
def load() -> Extension:
    path = compiled_backend()
    try:
        _load_library()
    except OSError as error:
        raise BuildError(f"cannot load libmccl: {error}: install that library") from error
    spec = importlib.util.spec_from_file_location("mccl_torch._mccl_backend", path)
    assert spec is not None and spec.loader is not None
    try:
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except ImportError as error:
        raise BuildError(
            f"cannot load {path} ({error}): remove that file, and the next run will compile it"
        ) from error
    extension = cast(Extension, module)
    _add_failed_ranks(extension)
    return extension
