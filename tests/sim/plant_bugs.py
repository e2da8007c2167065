#!/usr/bin/env python3
"""Plants bugs, one at a time, in a scratch copy of the source, and expects the simulator to fail.

usage: tests/sim/plant_bugs.py [WORD]    plants only the bugs whose names hold WORD
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
FAULTS = ("faults", "0", "400")
EXECUTOR = ("executor", "0", "1000")


class Bug(NamedTuple):
    name: str
    file: str
    right: str
    wrong: str
    simulation: tuple[str, ...] = FAULTS


BUGS = [
    Bug(
        "a nonce keeps only 8 bits of the packet number",
        "transport/reliable/keyring.c",
        "store_le(nonce, packet_number, 8);",
        "store_le(nonce, packet_number & 0xff, 8);",
    ),
    Bug(
        "keys do not roll over",
        "transport/reliable/keyring.c",
        "IDENTITY_BYTES, epoch, 8);",
        "IDENTITY_BYTES, 0, 8);",
    ),
    Bug(
        "keys do not depend on the job's salts",
        "transport/reliable/keyring.c",
        "memcpy(bytes + 4, identity->salt, SALT_BYTES);",
        "memset(bytes + 4, 0, SALT_BYTES);",
    ),
    Bug(
        "keys do not depend on the stripe",
        "transport/reliable/keyring.c",
        "source->stripe, 4);",
        "0, 4);",
    ),
    Bug(
        "the header is not authenticated",
        "transport/reliable/keyring.c",
        "nonce, datagram, PACKET_HEADER_BYTES,",
        "nonce, datagram, 0,",
    ),
    Bug(
        "replays are not refused",
        "transport/reliable/receive.c",
        "!received_set_is_new(received, packet_number)",
        "false",
    ),
    Bug(
        "packet numbers are not expanded past 32 bits",
        "transport/reliable/receive.c",
        "received_set_expand(received, packet->packet_number);",
        "(received->floor >> 48 << 48) + packet->packet_number;",
    ),
    Bug(
        "a forgery is opened over what has arrived",
        "transport/reliable/receive_queue.c",
        "(!begun || message_count_marked(begun, span) == 0)",
        "true",
    ),
    Bug(
        "a fragment that comes twice counts twice",
        "transport/reliable/message.c",
        "+= span.bytes - message_count_marked(message, span);",
        "+= span.bytes;",
    ),
    Bug(
        "a resend does not keep the caller's bytes",
        "transport/reliable/send_queue.c",
        "  if (!message || !message->user_payload) return;\n",
        "  if (message && !message->marked_bytes) message->user_payload = NULL;\n"
        "  if (!message || !message->user_payload) return;\n",
    ),
    Bug(
        "a link holds the caller's bytes after the call",
        "mccl/exec/executor.c",
        "  if (run->result != mcclInProgress && run->has_no_copy_sends) detach_buffers(executor);",
        "",
    ),
    Bug(
        "a link takes one message too many",
        "transport/reliable/send_stream.c",
        "if (queue->next >= stream->limit ||",
        "if (queue->next > stream->limit ||",
    ),
    Bug(
        "a sender takes twice its share of the receive buffer",
        "transport/reliable/grant.c",
        "return credit->baseline +",
        "return 2 * credit->baseline +",
    ),
    Bug(
        "lost credit is not asked for again",
        "transport/reliable/send_stream.c",
        "streams->newly_blocked = true;",
        "",
    ),
    Bug(
        "a closed group does not stop its senders",
        "transport/reliable/send_stream.c",
        "stream->stopped = true;",
        "",
    ),
    Bug(
        "a dead path is not marked as failed",
        "transport/reliable/probing.c",
        "path->unanswered >= FAILURE_PROBES",
        "false",
    ),
    Bug(
        "a path that narrows is not noticed",
        "transport/reliable/pmtud.c",
        "lost ? pmtud->lost_batches + 1 : 0;",
        "0;",
    ),
    Bug(
        "resends keep the probes for a smaller size from leaving",
        "transport/reliable/pmtud.c",
        "pmtud->lost_batches >= BLACK_HOLE_BATCHES",
        "false",
        ("rates", "narrowing"),
    ),
    Bug(
        "ECN marks are ignored",
        "transport/reliable/congestion.c",
        "round->marks += sample.congested;",
        "",
        ("rates", "ecn"),
    ),
    Bug(
        "a path that drops ECN-capable packets is not noticed",
        "transport/reliable/sent_batches.c",
        "ECN_FAILURES = 3,",
        "ECN_FAILURES = 1000,",
        ("rates", "drops-ecn"),
    ),
    Bug(
        "a long path takes reordering for loss",
        "transport/reliable/path.c",
        "return reorder_ns ? sent_ns",
        "return reorder_ns == 1 ? sent_ns",
        ("rates", "far-reorder"),
    ),
    Bug(
        "a chunk of tiles is as large as a link",
        "mccl/exec/executor.c",
        "].messages / 2,",
        "].messages,",
        EXECUTOR,
    ),
    Bug(
        "a step overtakes the round before it",
        "mccl/exec/ready_steps.c",
        "earlier->least <= (run->by_round ? run->tiles - 1 : tile)",
        "earlier->least == 0",
        EXECUTOR,
    ),
]


def simulate(tree, arguments):
    run = subprocess.run(
        [tree / "build/bin/simulator", *arguments], capture_output=True, text=True, check=False
    )
    return run.returncode, run.stdout + run.stderr


def build(tree):
    command = ["cmake", "--build", tree / "build", "--target", "simulator"]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    if run.returncode != 0:
        sys.exit(run.stdout + run.stderr)


def catch(tree, bug):
    """What the simulator says of the planted bug, or None if it misses it or cannot replay it."""
    status, output = simulate(tree, bug.simulation)
    failure = re.search("^the simulation fails: (.*)", output, re.MULTILINE)
    if status == 0 or not failure:
        return None
    seed = re.search(r"^seed (\d+) fails", output, re.MULTILINE)
    if not seed:
        return f"{' '.join(bug.simulation)}: {failure[1]}"
    _, replay = simulate(tree, (bug.simulation[0], seed[1]))
    return f"{bug.simulation[0]} {seed[1]}: {failure[1]}" if failure[0] in replay else None


def plant(tree, bug):
    path = tree / bug.file
    source = path.read_text()
    if bug.right not in source:
        print(f"STALE   {bug.name}: {bug.file} no longer has {bug.right!r}")
        return False
    path.write_text(source.replace(bug.right, bug.wrong))
    build(tree)
    failure = catch(tree, bug)
    path.write_text(source)
    print(f"caught  {bug.name}\n        {failure}" if failure else f"MISSED  {bug.name}")
    return failure is not None


def main():
    sys.stdout.reconfigure(line_buffering=True)
    bugs = [bug for bug in BUGS if " ".join(sys.argv[1:]) in bug.name]
    if not bugs:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch) / "mccl"
        shutil.copytree(ROOT, tree, ignore=shutil.ignore_patterns("build", "build-*", ".*"))
        configure = ["cmake", "-S", tree, "-B", tree / "build", "-GNinja", "-DMCCL_BUILD_TESTS=ON"]
        subprocess.run(configure, stdout=subprocess.DEVNULL, check=True)
        build(tree)
        for simulation in sorted({bug.simulation for bug in bugs}):
            status, output = simulate(tree, simulation)
            if status != 0:
                sys.exit(f"{output}The simulator fails before any bug is planted.")
        caught = sum(plant(tree, bug) for bug in bugs)
    print(f"{caught} of {len(bugs)} planted bugs are caught")
    return caught != len(bugs)


if __name__ == "__main__":
    sys.exit(main())
