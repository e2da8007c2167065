import json
import resource
import unittest

from command import CommandTest

RANKS = 256
DESCRIPTORS = 160


def limit_descriptors():
    resource.setrlimit(resource.RLIMIT_NOFILE, (DESCRIPTORS, DESCRIPTORS))


class ScaleTest(CommandTest):
    def test_more_ranks_than_descriptors_run_a_collective(self):
        for transport in ("shm", "udp"):
            with self.subTest(transport):
                done = self.mccl(
                    *f"bench all_reduce --ranks {RANKS} -b 4k -e 4k -n 1 -w 0 -J -".split(),
                    env={"MCCL_TRANSPORT": transport},
                    preexec_fn=limit_descriptors,
                )
                report = json.loads(done.stdout)
                self.assertEqual((report["ranks"], report["wrong"]), (RANKS, 0))


if __name__ == "__main__":
    unittest.main()
