/* The rendezvous: who is admitted, and what the others are told.
 * Labels: threads
 */
#include <arpa/inet.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "mccl/bootstrap/unique_id.h"
#include "mccl/oob/listener.h"
#include "tests/support/member.h"

static void gather_and_leave(struct member *member, size_t bytes) {
  int ranks = member->membership.ranks;
  uint8_t mine[PART_MAX_BYTES], *all = allocate((size_t)ranks, PART_MAX_BYTES);
  memset(mine, member->membership.rank + 1, sizeof mine);
  OK(bootstrap_all_gather(member->bootstrap, mine, all, bytes));
  for (size_t i = 0; i < (size_t)ranks * bytes; i++) CHECK_EQUAL(all[i], i / bytes + 1);

  OK(bootstrap_all_gather(member->bootstrap, &member->membership.secret, all, SECRET_BYTES));
  for (int rank = 0; rank < ranks; rank++)
    CHECK(keys_equal(all + rank * SECRET_BYTES, &member->membership.secret, SECRET_BYTES));
  bootstrap_leave(member->bootstrap, mcclSuccess);
  free(all);
}

static void all_get_every_part_and_one_secret(struct rank *self) {
  struct member member;
  mcclUniqueId id = rank_share_id(self);
  OK(member_join_as(&member, &id, self->index, self->ranks));
  CHECK_EQUAL(member.membership.one_machine, !self->network);
  if (self->network) CHECK(member.membership.route.any.sa_family != AF_UNSPEC);
  gather_and_leave(&member, PART_MAX_BYTES);
}

static void start_ups_in_a_row_wait_for_a_slow_rank(struct rank *self) {
  rank_set_launcher_variables(self);
  struct secret previous = {0};
  for (int round = 0; round < 12; round++) {
    if (round % self->ranks == self->index) sleep_seconds(0.02);
    struct member member;
    OK(member_join_launch(&member));
    CHECK(!keys_equal(&previous, &member.membership.secret, SECRET_BYTES));
    previous = member.membership.secret;
    gather_and_leave(&member, (size_t)round);
  }
}

static void ranks_can_be_forked_after_the_id_is_made(struct rank *self) {
  enum { RANKS = 8 };
#ifdef __SANITIZE_THREAD__
  return; /* ThreadSanitizer cannot follow a fork in a process with threads */
#endif
  mcclUniqueId id = rank_share_id(self);
#ifdef __SANITIZE_ADDRESS__
  /* A thread that is starting holds AddressSanitizer's locks, which a child would inherit held. */
  sleep_seconds(0.5);
#endif
  for (int rank = 0; rank < RANKS; rank++) {
    if (fork() != 0) continue;
    struct member member;
    OK(member_join_as(&member, &id, rank, RANKS));
    gather_and_leave(&member, 1);
    _exit(0);
  }
  for (int rank = 0, status; rank < RANKS; rank++) CHECK(wait(&status) > 0 && status == 0);
}

static void an_id_makes_one_communicator(struct rank *self) {
  struct member member;
  mcclUniqueId id = rank_share_id(self);
  OK(member_join_as(&member, &id, self->index, self->ranks));
  gather_and_leave(&member, 1);
  FAILS(member_join_as(&member, &id, self->index, self->ranks), mcclRemoteError, "been used");
}

static void both_sides_of_a_wrong_key_say_why(struct rank *self) {
  struct member member;
  rank_set_launcher_variables(self);
  rank_set_file(self, "MCCL_KEY_FILE", self->index == 2 ? TESTNET_OTHER_KEY : TESTNET_KEY);
  mcclUniqueId id = rank_share_id(self);
  const mcclUniqueId *by = self->job->variant ? &id : NULL;
  if (self->index != 2) setenv("MCCL_TIMEOUT", "4", 1);
  mcclResult_t result = member_join_as(&member, by, self->index, self->ranks);
  if (self->index == 2)
    FAILS(result, mcclInvalidUsage, "refused this rank's key", "MCCL_KEY_FILE");
  else
    FAILS(result, mcclTimeout, "rank 2 did not join", "refused 1 handshake", "MCCL_KEY_FILE");
}

static void ranks_that_differ_are_named_and_can_try_again(struct rank *self) {
  static const struct {
    const char *name, *value, *usual, *phrase;
  } differences[] = {{"WORLD_SIZE", "4", "3", "a size of 4 ranks"},
                     {"MCCL_ALGO", "ring", "auto", "MCCL_ALGO=ring"},
                     {"MCCL_TRANSPORT", "udp", "shm", "MCCL_TRANSPORT=udp"}};
  struct member member;
  rank_set_launcher_variables(self);
  for (size_t i = 0; i < LENGTH(differences); i++) {
    if (self->index == 1) setenv(differences[i].name, differences[i].value, 1);
    FAILS(member_join_launch(&member), mcclInvalidUsage, "rank 1 (", differences[i].phrase);
    setenv(differences[i].name, differences[i].usual, 1);
  }
  OK(member_join_launch(&member));
  gather_and_leave(&member, 1);
}

static void two_that_claim_one_rank_are_named(struct rank *self) {
  struct member member;
  mcclUniqueId id = rank_share_id(self);
  FAILS(member_join_as(&member, &id, self->index ? 1 : 0, 3), mcclInvalidUsage,
        "two processes claim rank 1");
}

static void a_death_is_told_to_the_others(struct rank *self) {
  struct member member;
  mcclUniqueId id = rank_share_id(self);
  OK(member_join_as(&member, &id, self->index, self->ranks));
  rank_meet(self);
  if (self->index == self->job->variant) rank_die(self);
  FAILS(bootstrap_all_gather(member.bootstrap, NULL, NULL, 0), mcclRemoteError,
        TEXT("rank %ld ", self->job->variant), "died");
  bootstrap_leave(member.bootstrap, mcclRemoteError);
}

static void a_rank_that_gives_up_passes_on_its_cause(struct rank *self) {
  struct member member;
  mcclUniqueId id = rank_share_id(self);
  OK(member_join_as(&member, &id, self->index, self->ranks));
  mcclResult_t result = self->index == 0 ? error_raise(mcclSystemError, "the roof leaks")
                                         : bootstrap_all_gather(member.bootstrap, NULL, NULL, 0);
  if (self->index != 0) FAILS(result, mcclRemoteError, "rank 0 (", "the roof leaks");
  bootstrap_leave(member.bootstrap, result);
}

static int connect_stray(const mcclUniqueId *id) {
  struct unique_id parsed;
  OK(unique_id_parse(&parsed, id));
  union address address = parsed.endpoint.addresses[0];
  CHECK(address_is_loopback(&address));
  address_set_port(&address, parsed.endpoint.port);
  int stray = socket(address.any.sa_family, SOCK_STREAM, 0);
  CHECK_EQUAL(connect(stray, &address.any, address_size(&address)), 0);
  return stray;
}

static void strays_make_way(struct rank *self) {
  enum { SILENT = 3 * LISTENER_MAX_STRAYS };
  mcclUniqueId id = rank_share_id(self);
  if (self->index == 1) {
    int silent[SILENT];
    for (int i = 0; i < SILENT; i++) silent[i] = connect_stray(&id);
    char byte;
    for (int i = 0; i < SILENT - LISTENER_MAX_STRAYS; i++) CHECK(read(silent[i], &byte, 1) <= 0);
    CHECK_EQUAL(recv(silent[SILENT - 1], &byte, 1, MSG_DONTWAIT), -1);
    close(connect_stray(&id));
    const char junk[] = "GET / HTTP/1.1\r\n\r\n";
    CHECK_EQUAL(write(connect_stray(&id), junk, sizeof junk), sizeof junk);
  }
  rank_meet(self); /* a rank that had joined would make room for more strays */
  struct member member;
  OK(member_join_as(&member, &id, self->index, self->ranks));
  gather_and_leave(&member, 1);
}

static void a_low_descriptor_limit_is_named_with_the_need(struct rank *self) {
  struct member member;
  mcclUniqueId id = rank_share_id(self);
  if (self->index == 0) CHECK_EQUAL(setrlimit(RLIMIT_NOFILE, &(struct rlimit){40, 40}), 0);
  rank_meet(self);
  FAILS(member_join_as(&member, &id, self->index, MCCL_MAX_RANKS), mcclSystemError,
        "`ulimit -n` is 40", "at least 160");
}

static void running_out_of_descriptors_anywhere_is_an_error(struct rank *self) {
  rank_set_launcher_variables(self);
  struct rlimit usual;
  CHECK_EQUAL(getrlimit(RLIMIT_NOFILE, &usual), 0);
  close(STDIN_FILENO);
  struct member member;
  mcclResult_t result = mcclSystemError;
  for (rlim_t limit = 8; limit < 64 && result != mcclSuccess; limit++) {
    CHECK_EQUAL(setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit, usual.rlim_max}), 0);
    result = member_join_launch(&member);
    CHECK_EQUAL(setrlimit(RLIMIT_NOFILE, &usual), 0);
    if (result != mcclSuccess) FAILS(result, mcclSystemError, "ulimit -n");
  }
  OK(result);
  gather_and_leave(&member, 1);
}

static void a_job_across_hosts_needs_a_key(struct rank *self) {
  struct member member;
  rank_set_launcher_variables(self);
  unsetenv("MCCL_KEY_FILE");
  FAILS(member_join_launch(&member), mcclInvalidUsage, "mccl keygen", "MCCL_KEY_FILE");
}

#define HOSTS(...) .transports = TRANSPORTS_MIXED, .network = {.rails = __VA_ARGS__}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      MEMBERS(all_get_every_part_and_one_secret, .ranks = 1),
      MEMBERS(all_get_every_part_and_one_secret, .ranks = 40),
      MEMBERS(all_get_every_part_and_one_secret, .ranks = 4, HOSTS(2, .families = DUAL_STACK)),
      MEMBERS(all_get_every_part_and_one_secret, .ranks = 4, HOSTS(1, .families = IPV6_ONLY)),
      MEMBERS(start_ups_in_a_row_wait_for_a_slow_rank, .ranks = 4),
      MEMBERS(start_ups_in_a_row_wait_for_a_slow_rank, .ranks = 4, HOSTS(1),
              .settings = "MCCL_PORT_RANGE=47000-47003 MCCL_SOCKET_IFNAME=rail0"),
      MEMBERS(ranks_can_be_forked_after_the_id_is_made, .ranks = 1),
      MEMBERS(an_id_makes_one_communicator, .ranks = 2),
      MEMBERS(both_sides_of_a_wrong_key_say_why, .ranks = 3, .variant = true),
      MEMBERS(both_sides_of_a_wrong_key_say_why, .ranks = 3, HOSTS(1)),
      MEMBERS(ranks_that_differ_are_named_and_can_try_again, .ranks = 3),
      MEMBERS(two_that_claim_one_rank_are_named, .ranks = 3),
      MEMBERS(a_death_is_told_to_the_others, .ranks = 3, .variant = 0),
      MEMBERS(a_death_is_told_to_the_others, .ranks = 3, .variant = 2),
      MEMBERS(a_rank_that_gives_up_passes_on_its_cause, .ranks = 3),
      MEMBERS(strays_make_way, .ranks = 2),
      MEMBERS(a_low_descriptor_limit_is_named_with_the_need, .ranks = 2),
      MEMBERS(running_out_of_descriptors_anywhere_is_an_error, .ranks = 1),
      MEMBERS(a_job_across_hosts_needs_a_key, .ranks = 4, HOSTS(1)),
  };
  return RUN_TESTS(tests, argc, argv);
}
