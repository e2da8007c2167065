"""scripts/check_layers.py, on small trees that break each of its rules."""

import subprocess
import sys
import unittest
from pathlib import Path

from command import CommandTest

SCRIPT = Path(__file__).parents[2] / "scripts/check_layers.py"


class LayersTest(CommandTest):
    def check(self, tree):
        """`tree` gives each file's includes. Headers that it does not list are empty."""
        for name in [*tree, *(header for headers in tree.values() for header in headers)]:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(
                "".join(f'#include "{h}"\n' for h in tree.get(name, []))
            )
        done = subprocess.run([sys.executable, SCRIPT, self.folder], capture_output=True, text=True)
        self.assertEqual(done.returncode, int(bool(done.stdout)), done.stderr)
        return done.stdout

    def test_includes_that_point_down_pass(self):
        tree = {
            "mccl/comm/a.c": ["mccl/comm/a.h", "mccl/context/b.h", "transport/net/c.h"],
            "mccl/cli/main.c": ["include/mccl.h", "mccl/base/text.h"],
        }
        self.assertEqual(self.check(tree), "")

    def test_each_include_that_points_up_is_named(self):
        tree = {
            "crypto/a.c": ["transport/os/b.h"],
            "examples/a.c": ["mccl/base/text.h"],
            "mccl/control/a.c": ["mccl/context/b.h"],
            "mccl/plan/algorithms/a.h": ["mccl/exec/b.h"],
            "transport/ports/udp/a.c": ["transport/reliable/b.h"],
        }
        lines = self.check(tree).splitlines()
        self.assertEqual([line.split(":1: ")[0] for line in lines], list(tree))

    def test_headers_that_include_each_other_are_a_cycle(self):
        self.assertIn(
            "cycle", self.check({"crypto/a.h": ["crypto/b.h"], "crypto/b.h": ["crypto/a.h"]})
        )

    def test_sources_that_call_each_other_are_a_cycle(self):
        self.assertIn(
            "cycle", self.check({"crypto/a.c": ["crypto/b.h"], "crypto/b.c": ["crypto/a.h"]})
        )

    def test_a_new_folder_needs_a_place(self):
        self.assertIn("no place in the order", self.check({"mccl/new/a.c": []}))


if __name__ == "__main__":
    unittest.main()
