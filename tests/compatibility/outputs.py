"""Makes one file of each stored format: outputs.py MCCL PROGRAM FOLDER

MCCL is the `mccl` command, and PROGRAM is the compiled release_0_1/program.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

TIMEOUT_SECONDS = 120


def write_bench(mccl, folder):
    arguments = "all_reduce --ranks 2 -b 8 -e 1K -f 128 -n 2 -w 1 -J bench.json"
    command = [mccl, "bench", *arguments.split()]
    subprocess.run(
        command, cwd=folder, check=True, stdout=subprocess.DEVNULL, timeout=TIMEOUT_SECONDS
    )


def wait_for_smi(mccl, name):
    """Return the output of `mccl smi --json` once a rank of the job `name` waits for rank 0."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        text = subprocess.check_output([mccl, "smi", "--json"], text=True, timeout=TIMEOUT_SECONDS)
        jobs = [job for job in json.loads(text)["communicators"] if job["name"] == name]
        states = [(rank["state"], rank["waits_for"]) for job in jobs for rank in job["ranks"]]
        calls = [rank["call"] or "" for job in jobs for rank in job["ranks"]]
        if states == [("idle", None), ("waiting", 0)] and "all_reduce" in calls[1]:
            return text
        time.sleep(0.01)
    raise TimeoutError("mccl smi never showed rank 1 waiting for rank 0")


def write_smi_and_trace(mccl, program, folder, name):
    env = os.environ | {"MCCL_TRANSPORT": "udp", "MCCL_TRACE": "trace.json"}
    command = [mccl, "run", "-n", "2", program, name]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=folder, env=env, **pipes) as job:
        try:
            (folder / "smi.json").write_text(wait_for_smi(mccl, name))
            job.communicate(timeout=TIMEOUT_SECONDS)
        finally:
            job.kill()
    if job.returncode:
        raise subprocess.CalledProcessError(job.returncode, command)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    os.environ["MCCL_SOCKET_IFNAME"] = "lo"
    mccl, program, folder = (Path(argument).resolve() for argument in sys.argv[1:])
    subprocess.run([mccl, "keygen", folder / "job.key"], check=True)
    write_bench(mccl, folder)
    write_smi_and_trace(mccl, program, folder, "data-parallel")
