/* Jobs started by `torchrun --no-python`, which has to be on the PATH.
 * Labels: torchrun slow
 */
#include "tests/support/launch.h"

static void torchrun_needs_no_setting_on_one_host(struct rank *self) {
  (void)self;
  launch("torchrun --standalone --nproc-per-node 3 --no-python", 0, 3, 3);
}

static void torchrun_spans_hosts_given_a_key(struct rank *self) {
  rank_set_file(self, "MCCL_KEY_FILE", TESTNET_KEY);
  launch(
      TEXT("torchrun --nnodes 2 --node-rank %d --nproc-per-node 2 --master-addr node0 --no-python",
           self->index),
      2 * self->index, 2, 4);
}

int main(int argc, char **argv) {
  launch_serve_as_rank(argc, argv);
  const struct CMUnitTest tests[] = {
      ON_UDP(torchrun_needs_no_setting_on_one_host, ON_HOSTS(1)),
      ON_UDP(torchrun_spans_hosts_given_a_key, ON_HOSTS(2)),
  };
  return RUN_TESTS(tests, argc, argv);
}
