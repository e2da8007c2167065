import resource
import signal
import unittest

from command import CommandTest


def fill_the_disk():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))


class KeygenTest(CommandTest):
    def test_keys_are_private_and_differ(self):
        for name, umask in (("a", 0), ("b", 0o777)):
            done = self.mccl("keygen", name, umask=umask)
            self.assertEqual(done.stdout + done.stderr, "")
            self.assertRegex((self.folder / name).read_text(), r"\A[0-9a-f]{64}\n\Z")
            self.assertEqual((self.folder / name).stat().st_mode & 0o777, 0o600)
        self.assertNotEqual((self.folder / "a").read_text(), (self.folder / "b").read_text())

    def test_nothing_is_overwritten(self):
        (self.folder / "old").write_text("precious")
        (self.folder / "link").symlink_to("elsewhere")
        self.assert_refused("keygen old", "old exists", status=1)
        self.assert_refused("keygen link", "link exists", status=1)
        self.assertEqual((self.folder / "old").read_text(), "precious")
        self.assertFalse((self.folder / "elsewhere").exists())

    def test_mistakes_leave_no_file(self):
        self.assert_refused("keygen", "usage")
        self.assert_refused("keygen a b", "usage")
        self.assert_refused("keygen --force", "unknown option --force")
        self.assert_refused("keygen no/such", "No such file", status=1)
        self.assert_refused("keygen cut", "cannot write cut", status=1, preexec_fn=fill_the_disk)
        self.assertIn("usage", self.mccl("keygen", "--help").stdout)
        self.assertEqual(list(self.folder.iterdir()), [])


if __name__ == "__main__":
    unittest.main()
