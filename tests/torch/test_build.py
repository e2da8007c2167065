"""Compiling on first use, with a stand-in for the compiler; and what the wheel brings."""

import importlib.metadata
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from mccl_torch import _build
from mccl_torch._build import BuildError, compiled_backend


@pytest.fixture(autouse=True)
def prebuilt(tmp_path, monkeypatch):
    """Hides the backend that a wheel from scripts/wheel has."""
    folder = tmp_path / "prebuilt"
    folder.mkdir()
    monkeypatch.setattr(_build, "PREBUILT", folder)
    return folder


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "mccl"


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    """Installs a shell script as the compiler, with the output's path in $2."""

    def install(script):
        path = tmp_path / "compiler"
        path.write_text(f'#!/bin/sh\nwhile [ "$1" != -o ]; do shift; done\n{script}\n')
        path.chmod(0o700)
        monkeypatch.setenv("CXX", str(path))

    return install


def test_ranks_that_start_together_compile_once(cache, compiler, launch_once, tmp_path, capfd):
    compiler(f'echo run >> {tmp_path}/runs; echo half > "$2"; sleep 0.5; echo whole > "$2"')

    def body(job):
        job.meet("ready")
        assert compiled_backend().read_text() == "whole\n"

    launch_once(body, 6, join=False)
    assert (tmp_path / "runs").read_text() == "run\n"
    assert capfd.readouterr().err.count("compiling the backend") == 1
    assert cache.stat().st_mode & 0o022 == 0


def test_another_torch_gets_another_backend(cache, compiler, monkeypatch):
    compiler('touch "$2"')
    first = compiled_backend()
    monkeypatch.setattr(_build.torch, "__version__", "2.15.9")
    assert compiled_backend() != first


def test_a_prebuilt_backend_serves_only_its_torch(cache, compiler, prebuilt, monkeypatch, capfd):
    compiler('touch "$2"')
    built_for, built = _build.torch.__version__, compiled_backend()
    built.rename(prebuilt / built.name)
    assert compiled_backend() == prebuilt / built.name

    monkeypatch.setattr(_build.torch, "__version__", "2.15.9")
    mismatch = f"This wheel's backend is for torch {built_for}, not 2.15.9."
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(BuildError, match=r"(?s)install g\+\+.*install the torch that") as caught:
        compiled_backend()
    assert mismatch in str(caught.value)
    compiler('touch "$2"')
    assert compiled_backend().parent == cache
    assert mismatch in capfd.readouterr().err


def test_a_failed_compile_shows_why_and_leaves_nothing(cache, compiler):
    compiler('touch "$2"; echo "no such header" >&2; exit 1')
    with pytest.raises(BuildError, match=r"(?s)set CXX.*no such header"):
        compiled_backend()
    assert [path.suffix for path in cache.iterdir()] == [".lock"]


def test_a_missing_compiler(cache, monkeypatch, tmp_path):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BuildError, match=r"install g\+\+"):
        compiled_backend()


@pytest.mark.parametrize("version", ["2.9.1", "2.17.0a0+git1", "3.0"])
def test_an_unsupported_torch(monkeypatch, version):
    monkeypatch.setattr(_build.torch, "__version__", version)
    with pytest.raises(BuildError, match=r"works with torch 2\.10 to 2\.16"):
        compiled_backend()


def test_the_package_asks_for_the_torch_that_it_supports():
    (major, oldest), (_, newest) = _build.OLDEST_TORCH, _build.NEWEST_TORCH
    (requirement,) = importlib.metadata.requires("mccl-torch")
    bounds = set(requirement.removeprefix("torch").split(","))
    assert bounds == {f">={major}.{oldest}", f"<{major}.{newest + 1}"}


@pytest.mark.parametrize("shared", ["parent", "folder", "file"])
def test_a_cache_that_others_can_write_is_refused(cache, compiler, shared):
    compiler('touch "$2"')
    backend = compiled_backend()
    {"parent": cache.parent, "folder": cache, "file": backend}[shared].chmod(0o777)
    with pytest.raises(BuildError, match="other users can write"):
        compiled_backend()


def test_a_user_without_a_home_gets_a_private_temporary_folder(compiler, monkeypatch, tmp_path):
    compiler('touch "$2"')
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", os.devnull)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert compiled_backend().parent == tmp_path / f"mccl-cache-{os.geteuid()}"


def test_the_command_that_builds_ahead_prints_the_path(compiled_backend):
    command = [sys.executable, "-m", "mccl_torch", "build"]
    assert subprocess.check_output(command, text=True, timeout=60) == f"{compiled_backend}\n"


def test_the_mccl_command_is_installed():
    command = [Path(sysconfig.get_path("scripts")) / "mccl", "info"]
    assert "MCCL_TRANSPORT" in subprocess.check_output(command, text=True, timeout=60)


def test_the_mccl_command_finds_its_simulator():
    command = [Path(sysconfig.get_path("scripts")) / "mccl", "sim", "barrier"]
    assert "simulated" in subprocess.check_output(command, text=True, timeout=60)
