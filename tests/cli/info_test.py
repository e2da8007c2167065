import tempfile
import unittest
from pathlib import Path

from command import CommandTest


class InfoTest(CommandTest):
    def test_the_report_shows_the_host_and_the_settings_in_force(self):
        env = {"MCCL_TILE_BYTES": " 64K", "MCCL_CIPHER": "OpenSSL", "MCCL_HOSTID": "a\033[2J\x9b"}
        report = self.mccl("info", env=env).stdout
        version = self.mccl("--version").stdout.split()[1]
        self.assertTrue(report.startswith(f"MCCL {version}\n"))
        self.assertRegex(report, r"kernels +\w+")
        self.assertRegex(report, r"(?i)cipher +AES-256-GCM by openssl")
        self.assertRegex(report, r"lo +127\.0\.0\.1/8, MTU \d+")
        self.assertRegex(report, r"MCCL_TILE_BYTES +65536\n")
        self.assertRegex(report, r"MCCL_TIMEOUT +600 \(default\)\n")
        self.assertRegex(report, r"MCCL_HOSTID +a\?\[2J\?\?\n")

    def test_the_key_file_is_tried_and_never_shown(self):
        with tempfile.TemporaryDirectory() as folder:
            key = Path(folder, "job.key")
            env = {"MCCL_KEY_FILE": str(key)}
            self.assertRegex(self.mccl("info", env=env).stdout, r"start-up would fail: .*job\.key")
            self.mccl("keygen", str(key))
            report = self.mccl("info", env=env).stdout
            self.assertIn("Key file\n  usable\n", report)
            self.assertNotIn(key.read_text().strip(), report)

    def test_a_bad_setting_fails_with_the_nearest_form(self):
        self.assert_refused("info", "did you mean udp?", status=1, env={"MCCL_TRANSPORT": "upd"})
        self.assert_refused("info", "MCCL_TIMEOUT?", status=1, env={"MCCL_TIMOUT": "5"})


if __name__ == "__main__":
    unittest.main()
