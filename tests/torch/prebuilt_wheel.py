"""What a wheel from scripts/wheel promises.

The file's name keeps it out of a plain pytest run, which may be testing another kind of wheel.
"""

import os
import platform
import sys
from importlib import metadata
from pathlib import Path

SOURCE = """
    total = torch.ones(1000)
    dist.all_reduce(total)
    assert total.tolist() == [2] * 1000
    assert dist.group.WORLD._get_backend(torch.device("cpu")).name() == "mccl"
    dist.barrier()
    print(open("/proc/self/maps").read())
"""


def test_it_needs_no_compiler_no_home_and_no_libraries_of_the_system(launch_once, monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME", "PATH", "CXX"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("MCCL_REPLACE_GLOO", "1")
    monkeypatch.setenv("MCCL_TRANSPORT", "udp")
    for status, output in launch_once.program(SOURCE, backend="gloo"):
        assert status == 0, output
        files = {Path(line.split()[-1]) for line in output.splitlines() if ".so" in line}
        prefix = Path(sys.prefix).resolve()
        packaged = {file.name for file in files if "mccl_torch" in str(file.parent)}
        for library in ("backend-", "libmccl.", "libuv-", "libcrypto-"):
            assert any(name.startswith(library) for name in packaged), library
        ciphers = [file for file in files if "libIPSec_MB" in file.name]
        assert len(ciphers) == (platform.machine() == "x86_64")
        assert all(file.is_relative_to(prefix) for file in ciphers)


def test_it_carries_the_licences_of_its_libraries():
    names = " ".join(file.name for file in metadata.files("mccl-torch") if "licenses" in file.parts)
    assert "libuv" in names
    assert "libssl" in names
    assert ("ipsec-mb" in names) == (platform.machine() == "x86_64")
