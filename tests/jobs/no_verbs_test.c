/* Verbs on a host that has none to offer. tests/guest has the tests with devices. */
#include "tests/support/bulk.h"
#include "tests/support/job.h"

static void asking_for_verbs_is_an_error(struct rank *self) {
  mcclComm_t comm;
  FAILS(rank_join(self, &comm, NULL), ANY_ERROR,
        "no RDMA device|libibverbs cannot be loaded|build of MCCL has no verbs|matches no device");
}

static void auto_goes_on_without_it(struct rank *self) {
  OK(checked_all_reduce(self->comm, 64 * KI, 0));
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_UDP(asking_for_verbs_is_an_error, .ranks = 2, .manual_start = true,
             .settings = "MCCL_TRANSPORT=verbs MCCL_IB_HCA=absent"),
      ON_MIX(auto_goes_on_without_it, .ranks = 4, .settings = "MCCL_IB_HCA=absent"),
  };
  return RUN_TESTS(tests, argc, argv);
}
