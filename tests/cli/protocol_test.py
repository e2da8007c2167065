"""The protocol version covers today's source, and scripts/check_protocol.py notices changes."""

import re
import shutil
import subprocess
import sys
import unittest
from pathlib import Path

from command import TIMEOUT_SECONDS, CommandTest

ROOT = Path(__file__).resolve().parents[2]


def check(root, *options):
    command = [sys.executable, ROOT / "scripts/check_protocol.py", root, *options]
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    return result.returncode, result.stderr


class SourceTest(unittest.TestCase):
    def test_the_version_has_changed_with_the_protocol(self):
        status, complaint = check(ROOT)
        self.assertEqual(status, 0, complaint)


class ScriptTest(CommandTest):
    def setUp(self):
        super().setUp()
        for folder in "crypto", "transport", "mccl":
            shutil.copytree(ROOT / folder, self.folder / folder)
        self.assertEqual(check(self.folder, "--same-protocol"), (0, ""))

    def edit(self, name, pattern, replacement):
        path = self.folder / name
        text, count = re.subn(pattern, replacement, path.read_text(), count=1)
        self.assertEqual(count, 1, f"{name} lacks {pattern}")
        path.write_text(text)

    def test_each_kind_of_change_needs_a_new_version(self):
        self.edit("transport/reliable/packet.h", r"PACKET_HEADER_BYTES = ", r"\g<0>8 + ")
        self.edit("transport/shm/ring.c", r"INLINE_BYTES = ", r"\g<0>8 + ")
        self.edit("mccl/plan/tuning.c", r"MIN_MESSAGES = ", r"\g<0>1 + ")
        for options in [], ["--record"]:
            status, complaint = check(self.folder, *options)
            self.assertEqual(status, 1)
            for name in "packet.h", "struct ring", "tuning.c":
                self.assertIn(name, complaint)
        self.edit("transport/protocol_version.h", r"define PROTOCOL_VERSION \d+", r"\g<0>0")
        self.assertIn("--record", check(self.folder)[1])
        self.assertEqual(check(self.folder, "--record"), (0, ""))
        self.assertEqual(check(self.folder), (0, ""))

    def test_comments_and_private_types_may_change(self):
        self.edit("mccl/plan/tuning.c", r"\n\n", "\n/* Some more words. */\n\n\n")
        self.edit("transport/shm/ring.c", r"struct ring_link \{", r"\g<0> int more;")
        self.assertEqual(check(self.folder), (0, ""))


if __name__ == "__main__":
    unittest.main()
