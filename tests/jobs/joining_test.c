/* Start-up among ranks whose settings are unusual, wrong or at odds. */
#include <stdlib.h>

#include "tests/support/bulk.h"
#include "tests/support/job.h"

static mcclResult_t join_from_variables(struct rank *self) {
  return mcclCommInitFromEnv(&self->comm, NULL);
}

static void ranks_that_differ_in_a_setting_are_named_with_it(struct rank *self) {
  static const char *const settings[][2] = {
      {"MCCL_ALGO", "ring"}, {"MCCL_TILE_BYTES", "8192"}, {"MCCL_TRANSPORT", "auto"}};
  const char *name = settings[self->job->variant][0], *value = settings[self->job->variant][1];
  if (self->index == 2) setenv(name, value, 1);
  FAILS(rank_join(self, &self->comm, NULL), mcclInvalidUsage, name, value, "rank 2");
}

static void ranks_that_differ_in_their_number_are_named(struct rank *self) {
  int ranks = self->index == 1 ? 17 : self->ranks;
  FAILS(mcclCommInitRank(&self->comm, ranks, rank_share_id(self), self->index), mcclInvalidUsage,
        "rank 1", "17");
}

static void two_processes_cannot_claim_one_rank(struct rank *self) {
  mcclUniqueId id = rank_share_id(self);
  int rank = self->index == 2 ? 1 : self->index;
  FAILS(mcclCommInitRank(&self->comm, self->ranks, id, rank), mcclInvalidUsage, "rank 1",
        "two|Two|both");
}

static void a_rank_with_the_wrong_key_cannot_join(struct rank *self) {
  if (self->index == 1) rank_set_file(self, "MCCL_KEY_FILE", TESTNET_OTHER_KEY);
  setenv("MCCL_TIMEOUT", "4", 1);
  FAILS(join_from_variables(self), ANY_ERROR, "MCCL_KEY_FILE", "rank 1");
}

static void hosts_do_not_meet_without_a_key(struct rank *self) {
  unsetenv("MCCL_KEY_FILE");
  FAILS(join_from_variables(self), ANY_ERROR, "MCCL_KEY_FILE", "mccl keygen");
}

static void line_ends_and_a_byte_order_mark_do_not_change_a_key(struct rank *self) {
  static const char *const forms[] = {TESTNET_KEY, TESTNET_KEY "\r\n", TESTNET_KEY "\n\n",
                                      "\xef\xbb\xbf" TESTNET_KEY "\n"};
  rank_set_file(self, "MCCL_KEY_FILE", forms[self->index]);
  OK(join_from_variables(self));
  OK(checked_all_reduce(self->comm, 100, 0));
}

static void a_bad_key_file_is_refused_with_the_fix(struct rank *self) {
  rank_set_file(self, "MCCL_KEY_FILE", "8f3a1c5e\n");
  const char *path = getenv("MCCL_KEY_FILE");
  CHECK(path);
  FAILS(join_from_variables(self), mcclInvalidArgument, path, "short", "mccl keygen");
  write_file(path, TESTNET_KEY, 0644);
  FAILS(join_from_variables(self), mcclInvalidArgument, path, "chmod");
  setenv("MCCL_KEY_FILE", TEXT("%s/missing", self->directory), 1);
  FAILS(join_from_variables(self), ANY_ERROR, "MCCL_KEY_FILE", "missing", "No such file");
}

static void settings_mean_the_same_however_they_are_spelt(struct rank *self) {
  setenv("MCCL_TRANSPORT", (const char *[]){"udp", "UDP", " udp"}[self->index], 1);
  setenv("MCCL_TILE_BYTES", (const char *[]){"65536", "64k", "64KiB "}[self->index], 1);
  OK(rank_join(self, &self->comm, NULL));
  OK(checked_all_reduce(self->comm, 100 * KI, 0));
}

static void a_bad_setting_is_refused_with_the_nearest_valid_form(struct rank *self) {
  static const char *const mistakes[][3] = {
      {"MCCL_TRANSPORT", "upd", "udp"},           {"MCCL_ALGO", "rnig", "ring"},
      {"MCCL_TIMOUT", "5", "MCCL_TIMEOUT"},       {"MCCL_TIMEOUT", "soon", "econds"},
      {"MCCL_PORT_RANGE", "9-8", "LOW-HIGH|8-9"}, {"MCCL_TILE_BYTES", "1MiB", "256k"},
  };
  for (size_t i = 0; i < LENGTH(mistakes); i++) {
    setenv(mistakes[i][0], mistakes[i][1], 1);
    FAILS(join_from_variables(self), mcclInvalidArgument, mistakes[i][0], mistakes[i][2]);
    unsetenv(mistakes[i][0]);
  }
  OK(join_from_variables(self));
}

static void an_unknown_interface_is_refused_on_all_ranks(struct rank *self) {
  if (self->index == 1) setenv("MCCL_SOCKET_IFNAME", "=nosuch0", 1);
  FAILS(join_from_variables(self), ANY_ERROR, "MCCL_SOCKET_IFNAME", "nosuch0", "lo");
}

static void forced_shared_memory_between_hosts_is_refused(struct rank *self) {
  setenv("MCCL_TRANSPORT", "shm", 1);
  FAILS(rank_join(self, &self->comm, NULL), ANY_ERROR, "MCCL_TRANSPORT", "rank");
}

static void bad_launcher_variables_are_named(struct rank *self) {
  setenv("RANK", "one", 1);
  FAILS(join_from_variables(self), ANY_ERROR, "RANK", "one");
  setenv("RANK", "1", 1);
  FAILS(join_from_variables(self), ANY_ERROR, "RANK", "WORLD_SIZE");
  setenv("WORLD_SIZE", "5000", 1);
  FAILS(join_from_variables(self), ANY_ERROR, "WORLD_SIZE", "4096|4,096");
  clearenv();
  FAILS(join_from_variables(self), ANY_ERROR, "RANK", "mccl run");
}

static void ranks_that_rely_on_nccls_comm_id_are_told(struct rank *self) {
  mcclUniqueId own;
  OK(mcclGetUniqueId(&own));
  FAILS(mcclCommInitRank(&self->comm, self->ranks, own, self->index), mcclTimeout,
        "MCCL_COMM_ID has no effect", "mcclCommInitFromEnv");
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_SHM_AND_UDP(ranks_that_differ_in_a_setting_are_named_with_it, .ranks = 3,
                     .manual_start = true, .variant = 0),
      ON_SHM(ranks_that_differ_in_a_setting_are_named_with_it, .ranks = 3, .manual_start = true,
             .variant = 1),
      ON_UDP(ranks_that_differ_in_a_setting_are_named_with_it, .ranks = 3, .manual_start = true,
             .variant = 2),
      ON_SHM(ranks_that_differ_in_their_number_are_named, .ranks = 2, .manual_start = true),
      ON_SHM_AND_UDP(two_processes_cannot_claim_one_rank, .ranks = 3, .manual_start = true),
      ON_UDP(a_rank_with_the_wrong_key_cannot_join, .ranks = 3, FROM_VARIABLES, .network.rails = 1),
      ON_UDP(hosts_do_not_meet_without_a_key, .ranks = 2, FROM_VARIABLES, .network.rails = 1),
      ON_UDP(line_ends_and_a_byte_order_mark_do_not_change_a_key, .ranks = 4, FROM_VARIABLES,
             .network.rails = 1),
      ON_UDP(a_bad_key_file_is_refused_with_the_fix, .ranks = 2, FROM_VARIABLES,
             .network.rails = 1),
      ON_UDP(settings_mean_the_same_however_they_are_spelt, .ranks = 3, .manual_start = true),
      ON_SHM(a_bad_setting_is_refused_with_the_nearest_valid_form, .ranks = 1, FROM_VARIABLES),
      ON_UDP(an_unknown_interface_is_refused_on_all_ranks, .ranks = 2, FROM_VARIABLES),
      ON_MIX(forced_shared_memory_between_hosts_is_refused, .ranks = 4, .manual_start = true),
      ON_SHM(bad_launcher_variables_are_named, .ranks = 1, FROM_VARIABLES),
      ON_SHM(ranks_that_rely_on_nccls_comm_id_are_told, .ranks = 2, .manual_start = true,
             .settings = "MCCL_COMM_ID=127.0.0.1:5000 MCCL_TIMEOUT=1"),
  };
  return RUN_TESTS(tests, argc, argv);
}
