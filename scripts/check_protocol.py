#!/usr/bin/env python3
"""Checks that the protocol version changes whenever what it covers does.

It digests the C source that defines the wire format, the layout of shared memory and the tuning
values, without comments or white space, and compares that with the record for this version.
"""

import argparse
import hashlib
import json
import re
import sys
from collections import defaultdict
from pathlib import Path

VERSION_FILE = "transport/protocol_version.h"
RECORD_FILE = "transport/protocol_digests.json"

# These files count as a whole.
FILES = [
    "transport/reliable/packet.[ch]",
    "transport/reliable/keyring.c",
    "transport/reliable/net_address.c",
    "transport/reliable/path_signal.[ch]",
    "transport/ports/tcp/tcp_preface.[ch]",
    "transport/ports/tcp/tcp_reader.c",
    "transport/ports/ip_address.c",
    "mccl/oob/codec.c",
    "mccl/oob/messages.c",
    "mccl/bootstrap/unique_id.c",
    "mccl/plan/choice.[ch]",
    "mccl/plan/cost.c",
    "mccl/plan/tuning.c",
    "mccl/plan/algorithms/*.c",
    "mccl/exec/slice.c",
]
# These types and constants count with all the types and constants that their definitions use.
DEFINITIONS = [
    # In messages
    "enum child_event",
    "enum collective",
    "enum match_kind",
    "enum message_type",
    "enum port_kind",
    "union match_header",
    "union signature",
    "struct host_info",
    "struct identity",
    "struct link_offer",
    "struct outcome",
    "struct proposal",
    "struct verbs_address",
    "BRUCK_RADIX",
    "LIVENESS_LONG_AGO",
    "MAX_RANKS_WITHOUT_RELAYS",
    # In shared memory
    "struct mailbox",
    "struct region_header",
    "struct ring",
    "struct ring_pair",
    "struct shared_entry",
    "BLOCK_UNIT_BITS",
    "COLLECTIVE_RINGS_BYTES",
    "ENOUGH_CELLS",
    "MIN_CELLS",
    "REGION_BYTES",
    "SEGMENT_FIRST_WINDOW_BITS",
    "ZERO_COPY",
]

TOKEN = re.compile(r"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\w+|\S""", re.DOTALL)
TYPE_WORDS = ("struct", "union", "enum")


def tokens_of(path: Path) -> list[str]:
    """Return the tokens, without comments or includes."""
    text = re.sub(r"(?m)^#include.*", "", path.read_text())
    return [token for token in TOKEN.findall(text) if not token.startswith(("/*", "//"))]


def end_of_braces(tokens: list[str], start: int) -> int:
    depth = 0
    for index in range(start, len(tokens)):
        depth += (tokens[index] == "{") - (tokens[index] == "}")
        if depth == 0:
            return index + 1
    return len(tokens)


def find_definitions(root: Path) -> dict[str, set[str]]:
    """Map each type, and each constant of an enum, to the definitions that have its name."""
    found: dict[str, set[str]] = defaultdict(set)
    folders = ("crypto", "transport", "mccl")
    for path in (path for folder in folders for path in (root / folder).rglob("*.[ch]")):
        tokens = tokens_of(path)
        for start, word in enumerate(tokens):
            if word not in TYPE_WORDS or "{" not in tokens[start + 1 : start + 3]:
                continue
            brace = tokens.index("{", start)
            body = tokens[start : end_of_braces(tokens, brace)]
            if brace == start + 2:
                found[" ".join(body[:2])].add(" ".join(body))
            if word == "enum":
                for constant in " ".join(body[brace - start + 1 : -1]).split(","):
                    # Without a value of its own, a constant depends on those before it.
                    definition = constant.strip() if "=" in constant else " ".join(body)
                    found[constant.partition("=")[0].strip()].add(definition)
    return found


def text_with_dependencies(name: str, definitions: dict[str, set[str]]) -> str:
    seen, pending = {name}, [name]
    while pending:
        for body in definitions[pending.pop()]:
            used = set(re.findall(r"(?:struct |union |enum )?\w+", body)) & definitions.keys()
            pending += used - seen
            seen |= used
    return "\n".join(sorted({body for used_name in seen for body in definitions[used_name]}))


def compute_digests(root: Path) -> dict[str, str]:
    definitions = find_definitions(root)
    missing = [name for name in DEFINITIONS if name not in definitions]
    missing += [pattern for pattern in FILES if not any(root.glob(pattern))]
    if missing:
        sys.exit(f"not found: {', '.join(missing)}; correct the lists in {Path(__file__).name}")
    texts = {name: text_with_dependencies(name, definitions) for name in DEFINITIONS}
    for path in (path for pattern in FILES for path in root.glob(pattern)):
        texts[str(path.relative_to(root))] = " ".join(tokens_of(path))
    return {name: hashlib.sha256(text.encode()).hexdigest()[:12] for name, text in texts.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", nargs="?", type=Path, default=Path(__file__).parent.parent)
    parser.add_argument("--record", action="store_true", help="record a raised version")
    parser.add_argument(
        "--same-protocol",
        action="store_true",
        help="record a change, such as a new name, after which old and new ranks still agree",
    )
    options = parser.parse_args()
    header, record_file = options.root / VERSION_FILE, options.root / RECORD_FILE
    version = int(re.findall(r"#define PROTOCOL_VERSION (\d+)", header.read_text())[0])
    digests, record = compute_digests(options.root), json.loads(record_file.read_text())
    changed = sorted({name for name, _ in digests.items() ^ record["digests"].items()})

    if options.same_protocol or (options.record and version > record["version"]):
        record = {"version": version, "digests": digests}
        record_file.write_text(json.dumps(record, indent=2, sort_keys=True) + "\n")
    elif version != record["version"]:
        sys.exit(
            f"the protocol version is {version}, and {RECORD_FILE} has {record['version']}: "
            f"a version may only rise, and is then recorded by `{parser.prog} --record`"
        )
    elif changed:
        sys.exit(
            f"{', '.join(changed)} changed, but the protocol version is still {version}: raise it "
            f"in {VERSION_FILE} and run `{parser.prog} --record`, or pass --same-protocol if "
            "ranks with and without the change work together"
        )


if __name__ == "__main__":
    main()
