/* Ranks that run different releases. Start-up is compiled again here, to announce any version. */
#include "mccl/bootstrap/bootstrap.h"
#include "tests/support/job.h"

static int announced_version = MCCL_VERSION_CODE;
#undef fail /* cmocka's */
#undef MCCL_VERSION_CODE
#define MCCL_VERSION_CODE announced_version
#include "mccl/bootstrap/bootstrap.c" // NOLINT(bugprone-suspicious-include)

static void another_version_is_named_with_its_rank(struct rank *self) {
  if (self->index == 1) announced_version = MCCL_VERSION(99, 8, 7);
  FAILS(rank_join(self, &self->comm, NULL), mcclInvalidUsage, "rank 1", "version 99.8.7",
        TEXT("%d.%d.%d", MCCL_MAJOR, MCCL_MINOR, MCCL_PATCH));
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_SHM_AND_UDP(another_version_is_named_with_its_rank, .ranks = 3, .manual_start = true),
  };
  return RUN_TESTS(tests, argc, argv);
}
