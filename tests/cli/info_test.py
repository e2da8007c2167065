import os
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

    def cipher_lines(self, hidden_releases="", **env):
        """Empty files come first in the search for a library, and so hide the real ones."""
        with tempfile.TemporaryDirectory() as folder:
            for release in hidden_releases:
                Path(folder, f"libIPSec_MB.so.{release}").touch()
            search = ":".join(filter(None, [folder, os.environ.get("LD_LIBRARY_PATH")]))
            report = self.mccl("info", env={"LD_LIBRARY_PATH": search, **env}).stdout
        return report.split("  cipher ")[1].split("  libraries ")[0].strip().splitlines()

    def test_it_says_when_a_faster_cipher_could_be_had(self):
        if "intel-ipsec-mb" not in self.cipher_lines()[0]:
            self.skipTest("intel-ipsec-mb is not in use")
        self.assertIn("unset MCCL_CIPHER", self.cipher_lines(MCCL_CIPHER="openssl")[1])
        library, advice = self.cipher_lines("123")
        self.assertEqual(library, "AES-256-GCM by OpenSSL")
        self.assertIn("intel-ipsec-mb 2.0 would be faster", advice)

        flags = set(Path("/proc/cpuinfo").read_text().split())
        has_vaes = {"avx2", "vaes", "vpclmulqdq"} <= flags
        for library, *advice in self.cipher_lines(), self.cipher_lines("2"):
            if "intel-ipsec-mb 2.0" in library:
                self.assertEqual("VAES" in library, has_vaes)
            if "intel-ipsec-mb" in library:
                self.assertEqual(bool(advice), has_vaes and "VAES" not in library)

    def test_the_key_file_is_tried_and_never_shown(self):
        with tempfile.TemporaryDirectory() as folder:
            key = Path(folder, "job.key")
            env = {"MCCL_KEY_FILE": str(key)}
            self.assertRegex(self.mccl("info", env=env).stdout, r"start-up would fail: .*job\.key")
            self.mccl("keygen", str(key))
            report = self.mccl("info", env=env).stdout
            self.assertIn("Key file\n  usable\n", report)
            self.assertNotIn(key.read_text().strip(), report)

    def test_the_algorithms_of_a_job_follow_its_shape_size_and_settings(self):
        def chosen(arguments, **env):
            rows = self.mccl("info", *arguments.split(), env=env).stdout.splitlines()[2:]
            return {row.split()[0]: row.split()[1:] for row in rows}

        small = chosen("--ranks 1024 --bytes 8K")
        self.assertEqual(small["all_gather"], ["2", "bruck_all_gather", "27"])
        self.assertEqual(small["all_reduce"][:2], ["2048", "bruck_all_reduce"])
        large = chosen("--ranks 1024 --bytes 1G")
        self.assertEqual(large["all_reduce"][1:], ["mesh_all_reduce", "1023"])
        shared = chosen("--ranks 64 --ranks-per-host 8 --bytes 1G")
        self.assertEqual(shared["all_reduce"][1], "two_level_all_reduce")
        ring = chosen("--ranks 8", MCCL_ALGO="ring")
        self.assertEqual(ring["all_reduce"][1:], ["ring_all_reduce", "2"])

    def test_an_impossible_job_is_refused(self):
        self.assert_refused("info --ranks 0", "--ranks")
        self.assert_refused("info --ranks 5000", "4096")
        self.assert_refused("info --ranks 4 --ranks-per-host 8", "only 4 ranks")
        self.assert_refused("info --bytes 1K", "--ranks")
        self.assert_refused("info --ranks 4 --bytes lots", "--bytes")

    def test_a_bad_setting_fails_with_the_nearest_form(self):
        self.assert_refused("info", "did you mean udp?", status=1, env={"MCCL_TRANSPORT": "upd"})
        self.assert_refused("info", "MCCL_TIMEOUT?", status=1, env={"MCCL_TIMOUT": "5"})


if __name__ == "__main__":
    unittest.main()
