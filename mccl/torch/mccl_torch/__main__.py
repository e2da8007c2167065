"""`python -m mccl_torch build` compiles the backend ahead of its first use."""

import argparse
import sys

from mccl_torch._build import BuildError
from mccl_torch._extension import load


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m mccl_torch")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("build", help="compile the backend for this torch, and print its path")
    parser.parse_args()
    try:
        print(load().__file__)
    except BuildError as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
