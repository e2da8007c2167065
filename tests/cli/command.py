"""What the tests of the `mccl` command share."""

import os
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

BUILD = Path(os.environ["BUILD_DIR"])
MCCL = BUILD / "bin/mccl"
TIMEOUT_SECONDS = 120


class CommandTest(unittest.TestCase):
    """Each test runs the command in an empty folder of its own."""

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def mccl(self, *arguments, status=0, env=None, **options):
        done = subprocess.run(
            [MCCL, *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
            **options,
        )
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        return done

    def assert_refused(self, arguments, phrase, status=2, **options):
        done = self.mccl(*arguments.split(), status=status, **options)
        self.assertIn(phrase, done.stderr)
        self.assertEqual(done.stdout, "")

    def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.01)
