"""MCCL_DEBUG and MCCL_DEBUG_FILE, and the settings whose effect the log shows."""

import socket
import unittest

from command import CommandTest

UDP_ROUTE = r"rank 1 reaches rank 0 by udp on lo, from 127\.0\.0\.1:\d+ to 127\.0\.0\.1:\d+\n"


class LogTest(CommandTest):
    def log(self, **settings):
        env = {"MCCL_DEBUG": "info"} | settings
        return self.mccl("bench", "barrier", "--ranks", 2, "-n", 1, "-w", 1, env=env).stderr

    def test_info_names_the_route_to_each_peer(self):
        self.assertIn("rank 0 reaches rank 1 by shm\n", self.log())
        self.assertRegex(self.log(MCCL_TRANSPORT="udp"), UDP_ROUTE)

    def test_shared_memory_can_be_disabled(self):
        self.assertRegex(self.log(MCCL_SHM_DISABLE="1", MCCL_IB_DISABLE="1"), UDP_ROUTE)

    def test_each_process_can_have_a_file_of_its_own(self):
        self.assertEqual(self.log(MCCL_DEBUG_FILE="%h.%p.log"), "")
        files = self.folder.glob(f"{socket.gethostname()}.*.log")
        joined = [file for file in files if "has joined" in file.read_text()]
        self.assertEqual(len(joined), 2)
        for file in joined:
            self.assertIn(f"mccl[{file.suffixes[-2][1:]}] info: ", file.read_text())

    def test_a_file_that_cannot_be_opened_is_named_and_does_no_harm(self):
        log = self.log(MCCL_DEBUG_FILE="no/such\033")
        self.assertIn('MCCL_DEBUG_FILE is "no/such?": cannot open it: No such file', log)
        self.assertIn("has joined", log)

    def test_a_variable_without_effect_is_named_only_on_request(self):
        self.assertIn("MCCL_PROTO has no effect", self.log(MCCL_DEBUG="warn", MCCL_PROTO="LL"))
        self.assertIn(
            "MCCL_PROTO has no effect", self.mccl("info", env={"MCCL_PROTO": "LL"}).stdout
        )
        self.assertEqual(self.log(MCCL_DEBUG="", MCCL_PROTO="LL"), "")


if __name__ == "__main__":
    unittest.main()
