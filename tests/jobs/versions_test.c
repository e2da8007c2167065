/* Ranks of different builds. Start-up is compiled again here, so that a rank can announce any
 * version, and can leave out its job's id as release 0.1 does. */
#include <stdlib.h>

#include "mccl/bootstrap/bootstrap.h"
#include "mccl/bootstrap/rendezvous_search.h"
#include "tests/support/job.h"

static int announced_version = HELLO_VERSION;

static mcclResult_t find_as_announced(struct rendezvous_address *rendezvous,
                                      const struct launch *launch,
                                      const struct settings *settings) {
  mcclResult_t result = rendezvous_address_from_launch(rendezvous, launch, settings);
  if (announced_version != MCCL_VERSION(0, 1, 0)) return result;
  rendezvous->job = (struct job_id){0};
  if (rendezvous->has_release_0_1_name)
    memcpy(rendezvous->endpoint.name, rendezvous->release_0_1_name, ENDPOINT_NAME_BYTES);
  return result;
}

#undef fail /* cmocka's */
#define HELLO_VERSION announced_version
#define rendezvous_address_from_launch find_as_announced
#include "mccl/bootstrap/bootstrap.c" // NOLINT(bugprone-suspicious-include)

static void another_version_is_named_with_its_rank(struct rank *self) {
  if (self->index == 1) announced_version = 99 * HELLO_VERSION_UNIT;
  FAILS(rank_join(self, &self->comm, NULL), mcclInvalidUsage, "rank 1", "protocol version 99",
        TEXT("version %d", PROTOCOL_VERSION));
}

static void release_0_1_finds_the_rendezvous_and_is_named(struct rank *self) {
  if (self->index == 1) announced_version = MCCL_VERSION(0, 1, 0);
  FAILS(mcclCommInitFromEnv(&self->comm, NULL), mcclInvalidUsage, "rank 1", "release 0.1");
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_SHM_AND_UDP(another_version_is_named_with_its_rank, .ranks = 3, .manual_start = true),
      ON_SHM(release_0_1_finds_the_rendezvous_and_is_named, .ranks = 2, FROM_VARIABLES),
      ON_UDP(release_0_1_finds_the_rendezvous_and_is_named, .ranks = 2, FROM_VARIABLES,
             .network.rails = 1),
  };
  return RUN_TESTS(tests, argc, argv);
}
