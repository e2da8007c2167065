"""The cache of compiled backends. They are loaded as code, so only their owner may write to it."""

import os
import stat
import tempfile
from pathlib import Path

OTHERS_MAY_WRITE = stat.S_IWGRP | stat.S_IWOTH


def _candidates() -> list[Path]:
    if chosen := os.environ.get("XDG_CACHE_HOME"):
        return [Path(chosen).absolute() / "mccl"]
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 (Path.home raises if there is no home)
    # Containers often run as a user who has no home, or cannot write to it.
    fallback = Path(tempfile.gettempdir()) / f"mccl-cache-{os.geteuid()}"
    return [home / ".cache" / "mccl", fallback] if home.is_absolute() else [fallback]


def check_private(path: Path) -> None:
    """Raise PermissionError if anyone else could have written `path`, or owns the link to it."""
    target = path.stat()
    if not {target.st_uid, path.lstat().st_uid} <= {os.geteuid(), 0}:
        raise PermissionError(f"{path} belongs to another user")
    if target.st_mode & OTHERS_MAY_WRITE:
        raise PermissionError(f"other users can write to {path}: remove it")


def folder(name: str) -> Path:
    """Return the first private folder that has the file `name` or is writable.

    Raise OSError if even the last candidate is not private or cannot be made.
    """
    *preferred, last = _candidates()
    for path in preferred:
        try:
            _prepare(path)
        except OSError:
            continue
        if (path / name).exists() or os.access(path, os.W_OK):
            return path
    _prepare(last)
    return last


def _prepare(path: Path) -> None:
    path.mkdir(mode=0o755, parents=True, exist_ok=True)
    check_private(path)
    for parent in path.resolve().parents:
        mode = parent.stat().st_mode
        if mode & stat.S_IWOTH and not mode & stat.S_ISVTX:
            raise PermissionError(f"other users can write to {parent}, and so replace {path}")
