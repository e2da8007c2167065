"""Finds the C++ backend that matches the installed torch, and compiles it if there is none.

A wheel from scripts/wheel contains the backend for one build of torch. For any other build, the
first rank to ask compiles it into the user's cache, and the other ranks wait for that.
"""

import contextlib
import fcntl
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path
from typing import TextIO

import torch

from mccl_torch import _cache

PACKAGE = Path(__file__).parent
LIBRARY = PACKAGE / "lib" / "libmccl.so.0"
PREBUILT = PACKAGE / "prebuilt"  # scripts/wheel fills this folder.
TORCH_LIBRARIES = Path(torch.__file__).parent / "lib"
OLDEST_TORCH, NEWEST_TORCH = (2, 10), (2, 16)
COMPILE_SECONDS = 1800
WAIT_NOTICE_SECONDS = 120  # After this long, a rank says that it is waiting for the compiler.
ERROR_LINES = 30
FLAGS = ["-std=c++20", "-O2", "-fopenmp-simd", "-fPIC", "-shared", "-fvisibility=hidden", "-s"]


class BuildError(RuntimeError):
    """The backend cannot be compiled or loaded here. The message says what to do."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"mccl: {problem}")
        self.problem = problem


def check_torch(version: str) -> None:
    found = tuple(int(part) for part in re.findall(r"\d+", version)[:2])
    if not OLDEST_TORCH <= found <= NEWEST_TORCH:
        oldest, newest = (f"{major}.{minor}" for major, minor in (OLDEST_TORCH, NEWEST_TORCH))
        raise BuildError(
            f"this release works with torch {oldest} to {newest}, not {version}: "
            f"pip install 'torch=={newest}.*'"
        )


def _file_name() -> str:
    """Return a name that changes with anything that would change the compiled backend."""
    digest = hashlib.sha256()
    for path in sorted([*PACKAGE.glob("backend/*pp"), *PACKAGE.glob("include/*.h")]):
        digest.update(path.read_bytes())
    # The size tells apart builds of one version, such as PyPI's and conda-forge's.
    torch_build = (TORCH_LIBRARIES / "libtorch_python.so").stat().st_size
    digest.update(repr((torch_build, sysconfig.get_config_var("SOABI"), FLAGS)).encode())
    return f"backend-{torch.__version__}-{digest.hexdigest()[:24]}.so"


def _prebuilt_mismatch() -> str:
    """Return a sentence on why the wheel's backend does not fit, or "" if the wheel has none."""
    for path in PREBUILT.glob("backend-*.so"):
        version = path.name.removeprefix("backend-").rpartition("-")[0]
        if version != str(torch.__version__):
            return f"This wheel's backend is for torch {version}, not {torch.__version__}."
        return f"This wheel's backend is for another build of torch {version}."
    return ""


def _compiler() -> list[str]:
    chosen = shlex.split(os.environ.get("CXX", ""))
    for command in [chosen] if chosen else [["c++"], ["g++"], ["clang++"]]:
        if program := shutil.which(command[0]):
            return [str(Path(program).absolute()), *command[1:]]
    missing = f"CXX names {chosen[0]!r}, which was not found" if chosen else "none is installed"
    raise BuildError(
        f"the backend needs a C++20 compiler on first use, but {missing}: "
        "install g++ (apt-get install g++), or set CXX"
    )


def system_include_flags() -> list[str]:
    """Return the compiler's flags for the headers of Python and torch."""
    python = Path(sysconfig.get_path("include"))
    if not (python / "Python.h").exists():
        raise BuildError(
            f"the backend needs Python's headers on first use, but {python} has no Python.h: "
            "install them (apt-get install python3-dev)"
        )
    # conda-forge keeps torch's headers and libraries in the prefix, and links to the libraries.
    beside_libraries = (TORCH_LIBRARIES / "libc10.so").resolve().parent.parent / "include"
    folders = [python, TORCH_LIBRARIES.parent / "include", beside_libraries]
    # Passing /usr/include would move it forward in the search order, and break #include_next.
    return [f"-isystem{folder}" for folder in folders if folder != Path("/usr/include")]


def _command(output: Path) -> list[str]:
    command = [*_compiler(), *FLAGS, f"-I{PACKAGE / 'include'}", f"-I{PACKAGE / 'backend'}"]
    command += [*system_include_flags(), "-x", "c++", "-", "-x", "none", "-o", str(output)]
    command += [str(LIBRARY), f"-L{TORCH_LIBRARIES}"]
    return [*command, "-lc10", "-ltorch_cpu", "-ltorch_python"]


def _compile(target: Path) -> None:
    # The sources are compiled as one unit, because parsing torch's headers takes most of the time.
    sources = sorted(PACKAGE.glob("backend/*.cpp"))
    unit = "".join(f'#include "{source.name}"\n' for source in sources)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        output = Path(scratch) / target.name
        command = _command(output)
        print(
            f"mccl: compiling the backend for torch {torch.__version__}. This happens once, and "
            "takes about a minute. `python -m mccl_torch build` does it ahead of time. "
            f"{_prebuilt_mismatch()}".rstrip(),
            file=sys.stderr,
            flush=True,
        )
        run = subprocess.run(
            command,
            input=unit.encode(),
            capture_output=True,
            cwd=scratch,
            timeout=COMPILE_SECONDS,
            check=False,
        )
        if run.returncode != 0:
            lines = run.stderr.decode(errors="replace").splitlines()[:ERROR_LINES]
            problem = f"{command[0]} failed to compile the backend, which needs C++20 (set CXX):"
            raise BuildError("\n".join([problem, *lines]))
        sys.stderr.write(run.stderr.decode(errors="replace"))
        output.chmod(0o755)
        output.replace(target)


def _wait_for_lock(lock: TextIO) -> None:
    """Lock the file. Closing it releases the lock, and so does the end of this process."""
    for waited in range(COMPILE_SECONDS):
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        if waited == WAIT_NOTICE_SECONDS:
            print(f"mccl: still waiting for the compiler that holds {lock.name}", file=sys.stderr)
        time.sleep(1)
    raise BuildError(
        f"another process has held the lock {lock.name} for {COMPILE_SECONDS} s: stop that process"
    )


def _cached_backend(name: str) -> Path:
    try:
        target = _cache.folder(name) / name
        if not target.exists():
            with target.with_suffix(".lock").open("w") as lock:
                _wait_for_lock(lock)
                if not target.exists():
                    _compile(target)
        _cache.check_private(target)
    except OSError as error:
        raise BuildError(
            f"cannot store the compiled backend ({error}): set XDG_CACHE_HOME to a private folder"
        ) from error
    except subprocess.TimeoutExpired as error:
        raise BuildError(f"the compiler did not finish in {COMPILE_SECONDS} s") from error
    return target


def compiled_backend() -> Path:
    """Return the path of the extension module, after compiling it if that is necessary."""
    check_torch(torch.__version__)
    if not LIBRARY.exists():
        raise BuildError(f"{LIBRARY} is missing: install the package with `pip install .`")
    name = _file_name()
    if (PREBUILT / name).exists():
        return PREBUILT / name
    try:
        return _cached_backend(name)
    except BuildError as error:
        if mismatch := _prebuilt_mismatch():
            raise BuildError(
                f"{error.problem}\n{mismatch} To run without a compiler, install the torch that "
                "the wheel was made for, or a wheel that scripts/wheel has made for this torch."
            ) from error
        raise
