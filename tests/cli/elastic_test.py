import re
import unittest

from command import BUILD, CommandTest

EXAMPLE = BUILD / "bin/elastic_training"


@unittest.skipUnless(EXAMPLE.exists(), "the examples were not built")
class ElasticTrainingTest(CommandTest):
    def assert_same_weights(self, output, ranks):
        ends = re.findall(r"rank (\d+) of (\d+) ends with weights (\w+)", output)
        self.assertEqual(sorted(ends), [(str(r), str(ranks), ends[0][2]) for r in range(ranks)])

    def test_any_rank_is_replaced_and_all_end_with_the_same_weights(self):
        for transport in ("shm", "udp"):
            for ranks, victim in ((4, 0), (4, 2), (4, 3), (2, 0)):
                with self.subTest(transport=transport, ranks=ranks, victim=victim):
                    arguments = ["run", "-n", ranks, "--respawn", 1, EXAMPLE, victim]
                    output = self.mccl(*arguments, env={"MCCL_TRANSPORT": transport}).stdout
                    self.assertRegex(output, rf"recovered in .* with {ranks - 1} ranks")
                    self.assertIn(f"step 200 on {ranks} ranks", output)
                    self.assert_same_weights(output, ranks)

    def test_a_replacement_that_dies_is_replaced_too(self):
        script = f'[ "$MCCL_RESPAWNED" = 1 ] && exit 1; exec "{EXAMPLE}"'
        done = self.mccl("run", "-n", 3, "--respawn", 2, "sh", "-c", script)
        self.assert_same_weights(done.stdout, 3)

    def test_a_replacement_that_starts_like_the_first_ranks_is_told_how_to_join(self):
        script = f'[ "$MCCL_RESPAWNED" ] && exec "{BUILD}/bin/all_reduce"; exit $((RANK == $0))'
        for victim in (0, 1):
            arguments = ["run", "-n", 2, "--respawn", 1, "sh", "-c", script, victim]
            done = self.mccl(*arguments, status=1, env={"MCCL_TIMEOUT": "0.5"})
            self.assertIn("only with mcclCommGrow", done.stderr)

    def test_without_replacements_the_survivors_finish(self):
        self.assert_same_weights(self.mccl("run", "-n", 4, "--keep-going", EXAMPLE).stdout, 3)


if __name__ == "__main__":
    unittest.main()
