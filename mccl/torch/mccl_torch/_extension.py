"""Loads the compiled backend, and says what it offers."""

import ctypes
import functools
import importlib
import importlib.util
from datetime import timedelta
from typing import Any, Protocol, cast

import torch.distributed as dist

from mccl_torch._build import LIBRARY, BuildError, compiled_backend


class Extension(Protocol):
    """The functions of backend/module.cpp."""

    __file__: str
    Backend: type

    def check_mx_format(self, name: str, /) -> None: ...

    def make_unique_id(self) -> bytes: ...

    def make_backend(
        self,
        unique_id: bytes,
        rank: int,
        size: int,
        timeout: timedelta,
        name: str,
        store: dist.Store,
        /,
    ) -> Any: ...


def _load_library() -> None:
    # A process has room for one OpenSSL 3. If Python brings a newer one, as under conda, it must
    # come first, or a later `import ssl` would fail.
    if importlib.util.find_spec("_ssl"):
        importlib.import_module("_ssl")
    # On its own, so that it binds to the system's libuv and never to the copy inside torch.
    ctypes.CDLL(str(LIBRARY))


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
        raise BuildError(f"cannot load {path} ({error}): remove it to compile anew") from error
    return cast(Extension, module)
