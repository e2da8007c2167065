/* Ranks that cannot connect to each other: a cut path, and hosts that can only dial out. */
#include "tests/support/outage.h"

struct cut {
  int from, to; /* hosts */
  bool both_ways;
  mcclResult_t code;
  const char *pair;
};

static void cut_path(struct rank *self, const struct cut *cut) {
  OK(checked_all_reduce(self->comm, OUTAGE_COUNT, 0));
  rank_meet(self);
  if (self->index == 0) {
    testnet_filter(self->network, cut->to, TEXT("ip saddr 10.77.0.%d drop", cut->from + 1));
    if (cut->both_ways)
      testnet_filter(self->network, cut->from, TEXT("ip saddr 10.77.0.%d drop", cut->to + 1));
  }
  if (cut->code == mcclTimeout) OK(mcclCommSetTimeout(self->comm, 4));
  rank_meet(self);
}

/* The variant holds the ranks that have to go. */
static void leave_out_one_end(struct rank *self) {
  OK(mcclCommSetTimeout(self->comm, 0));
  int failed[JOB_MAX_RANKS], count;
  if (is_among(self->job->variant, self->index))
    FAILS(mcclCommAgreeOnFailed(self->comm, failed, &count), mcclRemoteError, "unreachable",
          "counted it as failed");
  else
    go_on_without(self, self->job->variant, MCCL_SHRINK_MAJORITY);
}

static void all_name_the_pair_and_one_end_is_left_out(struct rank *self) {
  const struct cut *cut = self->job->argument;
  cut_path(self, cut);
  FAILS(sum_until_failure(self), cut->code, cut->pair, "cannot reach each other");
  leave_out_one_end(self);
}

static void a_cut_that_has_healed_costs_no_rank(struct rank *self) {
  const struct cut *cut = self->job->argument;
  cut_path(self, cut);
  FAILS(sum_until_failure(self), cut->code, cut->pair);
  rank_meet(self);
  if (self->index == 0) testnet_filter(self->network, cut->to, NULL);
  rank_meet(self);
  go_on_without(self, 0, MCCL_SHRINK_MAJORITY);
}

/* The variant holds the ranks whose hosts accept no TCP connection. Rank 0 makes the id. */
static void close_firewalls(struct rank *self) {
  bool is_first = self->index == 0 || self->hosts[self->index - 1] != self->hosts[self->index];
  if (is_among(self->job->variant, self->index) && is_first)
    testnet_filter(self->network, self->hosts[self->index],
                   TEXT("tcp flags == syn %s", self->index % 2 ? "drop" : "reject with tcp reset"));
}

/* The ranks that accept connections are no members. */
static void failures_and_agreement_pass_through_a_third_rank(struct rank *self) {
  mcclComm_t child;
  bool is_member = is_among(self->job->variant, self->index);
  OK(mcclCommSplit(self->comm, is_member ? 0 : MCCL_SPLIT_NOCOLOR, 0, &child, NULL));
  if (is_member) OK(checked_all_reduce(child, OUTAGE_COUNT, 1));
  rank_meet(self);
  if (is_member) {
    if (self->index == 1) OK(mcclCommRevoke(child, MCCL_REVOKE_DEFAULT));
    FAILS(await_failure(child), ANY_ERROR, "revoked");
    int failed[JOB_MAX_RANKS], count;
    if (self->index != 2) {
      OK(mcclCommAgreeOnFailed(child, failed, &count));
      CHECK(count == 1 && failed[0] == 1);
    }
    OK(mcclCommDestroy(child));
  }
  OK(checked_all_reduce(self->comm, OUTAGE_COUNT, 2));
}

static void recover_from_deaths(struct rank *self, long victims) {
  rank_meet(self);
  if (is_among(victims, self->index)) rank_die(self);
  FAILS(await_failure(self->comm), mcclRemoteError, "died");
  go_on_without(self, victims, 0);
}

static void the_new_rendezvous_is_on_a_rank_that_accepts_connections(struct rank *self) {
  recover_from_deaths(self, 1);
}

static void all_ranks_of_a_host_that_only_dials_out_die_at_once(struct rank *self) {
  recover_from_deaths(self, 0x1c);
}

static void a_host_that_only_dials_out_falls_silent(struct rank *self) {
  rank_meet(self);
  if (self->index == 2) unplug_own_host(self);
  FAILS(sum_until_failure(self), mcclRemoteError, "is unreachable");
  if (self->index != 2) go_on_without(self, 1 << 2, MCCL_SHRINK_MAJORITY);
}

static void a_shrink_needs_one_rank_that_accepts_connections(struct rank *self) {
  mcclComm_t child;
  if (self->index != 0)
    FAILS(mcclCommShrink(self->comm, (int[]){0}, 1, &child, NULL, MCCL_SHRINK_DEFAULT),
          mcclRemoteError, "ranks 1, 2 cannot reach each other", "NAT");
  OK(checked_all_reduce(self->comm, OUTAGE_COUNT, 1));
}

/* A NAT that has lost its mappings resets the connections that it had, and lets new ones pass. */
static void a_reset_connection_is_no_death(struct rank *self) {
  rank_meet(self);
  if (self->index == 0) {
    testnet_filter(self->network, 0,
                   "tcp flags == syn ct mark set 1\n"
                   "ip saddr 10.77.0.2 ip protocol tcp ct mark 0 counter reject with tcp reset");
    while (testnet_filter_count(self->network, 0) == 0) sleep_seconds(0.1);
    sleep_seconds(4);
  }
  OK(checked_all_reduce(self->comm, OUTAGE_COUNT, 1));
  recover_from_deaths(self, 1 << 1);
}

static void hide_behind_nat(struct rank *self) {
  rank_set_launcher_variables(self);
  bool forwards = self->job->variant < 0;
  if (forwards || is_among(self->job->variant, self->index))
    testnet_hide_behind_nat(self->network, self->index, "");
  if (forwards) testnet_forward_all_ports(self->network, self->index);
}

/* Rank 3 is the next that all can dial, and stays so for the second shrink. */
static void hosts_with_one_private_address_split_and_shrink(struct rank *self) {
  OK(mcclCommInitFromEnv(&self->comm, NULL));
  mcclComm_t child;
  OK(mcclCommSplit(self->comm, self->index % 3 == 0, 0, &child, NULL));
  OK(checked_all_reduce(child, OUTAGE_COUNT, 1));
  OK(mcclCommDestroy(child));
  recover_from_deaths(self, 1);
  rank_meet(self);
  if (self->index == 1) rank_die(self);
  FAILS(await_failure(self->comm), mcclRemoteError, "rank 0 (", "died");
  go_on_without(self, 1, MCCL_SHRINK_MAJORITY);
}

/* As with a cloud's public addresses: MASTER_ADDR is none of rank 0's own. */
static void a_host_whose_ports_are_forwarded_serves_the_shrink(struct rank *self) {
  OK(mcclCommInitFromEnv(&self->comm, NULL));
  recover_from_deaths(self, 1 << 1);
}

/* Nothing is ever in flight from the receiver, and the sender's call has ended. */
static void a_rank_that_only_receives_names_the_cut(struct rank *self) {
  const struct cut *cut = self->job->argument;
  cut_path(self, cut);
  int value = 0;
  if (self->index == cut->from) OK(mcclSend(&value, 1, mcclInt32, cut->to, self->comm, NULL));
  FAILS(self->index == cut->to ? mcclRecv(&value, 1, mcclInt32, cut->from, self->comm, NULL)
                               : await_failure(self->comm),
        cut->code, cut->pair, "cannot reach each other");
}

#define NATS(ranks) .variant = (ranks), .prepare = hide_behind_nat, .manual_start = true
#define HOSTS .network.rails = 1, .settings = "MCCL_HOST_TIMEOUT=2 MCCL_TIMEOUT=600"
#define PATIENT_HOSTS .network.rails = 1, .settings = "MCCL_TIMEOUT=600"
#define FIREWALLS(ranks) .variant = (ranks), .prepare = close_firewalls

int main(int argc, char **argv) {
  static const struct cut one_way = {2, 0, false, mcclTimeout, "rank 0 and rank 2"};
  static const struct cut neighbours = {0, 1, true, mcclRemoteError, "rank 0 and|rank 1 and"};
  static const struct cut brief = {1, 3, false, mcclRemoteError, "rank 1 and rank 3"};
  const struct CMUnitTest tests[] = {
      ON_UDP(all_name_the_pair_and_one_end_is_left_out, .ranks = 4, .argument = &one_way,
             .variant = 1 << 2, PATIENT_HOSTS),
      ON_MIX(all_name_the_pair_and_one_end_is_left_out, .ranks = 6, .argument = &neighbours,
             .variant = 0x0c, HOSTS),
      ON_UDP(a_rank_that_only_receives_names_the_cut, .ranks = 4, .argument = &brief, HOSTS),
      ON_UDP(a_cut_that_has_healed_costs_no_rank, .ranks = 4, .argument = &brief, HOSTS),
      ON_UDP(failures_and_agreement_pass_through_a_third_rank, .ranks = 5, FIREWALLS(0x1e),
             PATIENT_HOSTS),
      ON_UDP(the_new_rendezvous_is_on_a_rank_that_accepts_connections, .ranks = 5, FIREWALLS(0x16),
             PATIENT_HOSTS),
      ON_MIX(all_ranks_of_a_host_that_only_dials_out_die_at_once, .ranks = 6, .hosts = "001112",
             FIREWALLS(0x3c), PATIENT_HOSTS),
      ON_UDP(a_host_that_only_dials_out_falls_silent, .ranks = 4, FIREWALLS(0x0e), HOSTS),
      ON_UDP(a_shrink_needs_one_rank_that_accepts_connections, .ranks = 3, FIREWALLS(0x06),
             PATIENT_HOSTS),
      ON_UDP(hosts_with_one_private_address_split_and_shrink, .ranks = 5, NATS(0x16),
             PATIENT_HOSTS),
      ON_UDP(a_host_whose_ports_are_forwarded_serves_the_shrink, .ranks = 3, NATS(-1),
             PATIENT_HOSTS),
      ON_UDP(a_reset_connection_is_no_death, .ranks = 3, FIREWALLS(0x06), HOSTS),
  };
  return RUN_TESTS(tests, argc, argv);
}
