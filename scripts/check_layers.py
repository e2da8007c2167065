#!/usr/bin/env python3
"""Checks that includes point down the order of folders, and form no cycle.

Usage: check_layers.py [ROOT]. It prints each violation, and exits with 1 if there is any.
"""

import graphlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

# A folder may include itself and those before it. A file belongs to the longest folder that fits.
LAYERS = [
    "include",
    "crypto",
    "transport/os",
    "transport",
    "transport/shm",
    "transport/ports",
    "transport/reliable",
    "transport/net",
    "mccl/base",
    "mccl/kernels",
    "mccl/plan",
    "mccl/exec",
    "mccl/observe",
    "mccl/oob",
    "mccl/bootstrap",
    "mccl/control",
    "mccl/context",
    "mccl/comm",
    "mccl/stream",
    "mccl/api",
    "mccl/sim",
    "mccl/cli/sim",
]
# These use the library as any program does: they include only themselves, the public headers, and
# the files listed here.
CLIENTS = {"mccl/cli": ["mccl/base/text.h"], "mccl/mpi": [], "mccl/torch": [], "examples": []}

SOURCES = {".c", ".cpp"}
SUFFIXES = {*SOURCES, ".h", ".hpp"}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def folder_of(path: Path) -> str | None:
    return next((str(p) for p in path.parents if str(p) in LAYERS or str(p) in CLIENTS), None)


def may_include(folder: str, header: Path) -> bool:
    target = folder_of(header)
    if folder in CLIENTS:
        return target in (folder, "include") or str(header) in CLIENTS[folder]
    # A layer inside a client, such as the simulator's command, may include that client too.
    return target in (
        *LAYERS[: LAYERS.index(folder) + 1],
        *CLIENTS.keys() & {str(Path(folder).parent)},
    )


def includes_of(root: Path, source: Path) -> Iterator[tuple[int, Path]]:
    """Yields the line number and the path of each header of this project that `source` includes."""
    for number, line in enumerate((root / source).read_text().splitlines(), 1):
        if not (match := INCLUDE.match(line)):
            continue
        for base in (source.parent, "", "include"):
            header = (root / base / match[1]).resolve()
            if header.is_file() and header.is_relative_to(root):
                yield number, header.relative_to(root)
                break


def violations(root: Path) -> Iterator[str]:
    tops = sorted({folder.split("/")[0] for folder in [*LAYERS, *CLIENTS]})
    files = [path for top in tops for path in sorted((root / top).rglob("*"))]
    uses: defaultdict[Path, set[Path]] = defaultdict(set)
    for source in (path.relative_to(root) for path in files if path.suffix in SUFFIXES):
        if not (folder := folder_of(source)):
            yield f"{source}: its folder has no place in the order: add it to {Path(__file__).name}"
            continue
        for number, header in includes_of(root, source):
            if not may_include(folder, header):
                yield f"{source}:{number}: {folder} must not include {header}"
                continue
            uses[source].add(header)
            # Two sources that include each other's headers are a cycle too.
            if source.suffix in SOURCES:
                uses[source] |= {header.with_suffix(source.suffix)} - {source}
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as error:
        yield "a cycle of includes: " + " -> ".join(map(str, reversed(error.args[1])))


def main() -> int:
    root = Path(sys.argv[1] if len(sys.argv) > 1 else Path(__file__).parent.parent).resolve()
    found = list(violations(root))
    for violation in found:
        print(violation)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
