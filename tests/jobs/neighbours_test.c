/* Jobs that share hosts, a key or ports with other jobs and programs. */
#include <arpa/inet.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/container.h"
#include "tests/support/job.h"

#define PORT_RANGE "MCCL_PORT_RANGE=47000-47019"

/* Processes 0 and 1 are the ranks of job 0, and 2 and 3 those of job 1. */
static int job_of(const struct rank *self) { return self->index / 2; }
static int rank_of(const struct rank *self) { return self->index % 2; }

/* Job 1's second rank finds job 0's first rank waiting, before either has a partner. */
static void each_job_gets_its_own_sum(struct rank *self) {
  static const double delays[] = {0, 0.3, 0.2, 0.1};
  sleep_seconds(delays[self->index]);
  int mine = job_of(self) ? 100 : 1, total;
  OK(mcclCommInitFromEnv(&self->comm, NULL));
  OK(mcclAllReduce(&mine, &total, 1, mcclInt32, mcclSum, self->comm, NULL));
  CHECK_EQUAL(total, 2 * mine);
}

/* The job's argument names the variable in which the two jobs differ. */
static void differ_in_a_variable(struct rank *self) {
  rank_set_launcher_variables(self);
  setenv("RANK", TEXT("%d", rank_of(self)), 1);
  setenv("WORLD_SIZE", "2", 1);
  setenv(self->job->argument, TEXT("%d", 29500 + job_of(self)), 1);
}

static void differ_in_the_key_too(struct rank *self) {
  differ_in_a_variable(self);
  if (job_of(self)) rank_set_file(self, "MCCL_KEY_FILE", TESTNET_OTHER_KEY);
}

static void be_two_steps_of_one_slurm_job(struct rank *self) {
  rank_set_file(self, "MCCL_KEY_FILE", TESTNET_KEY);
  setenv("SLURM_JOB_ID", "77", 1);
  setenv("SLURM_STEP_ID", TEXT("%d", job_of(self)), 1);
  setenv("SLURM_PROCID", TEXT("%d", rank_of(self)), 1);
  setenv("SLURM_STEP_NUM_TASKS", "2", 1);
  setenv("SLURM_STEP_NUM_NODES", "2", 1);
  setenv("SLURM_STEP_NODELIST", "10.77.0.[1-2]", 1);
}

static void occupy(int port) {
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
  int silent = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  CHECK_EQUAL(bind(silent, (struct sockaddr *)&address, sizeof address), 0);
  CHECK_EQUAL(listen(silent, 8), 0);
}

/* The job's variant is the number of ports on which another program listens and never answers. */
static void occupy_the_next_ports(struct rank *self) {
  rank_set_launcher_variables(self);
  setenv("MASTER_PORT", "29500", 1);
  for (int i = 1; self->index == 0 && i <= self->job->variant; i++) occupy(29500 + i);
}

static void ranks_meet_on_a_later_port_again_and_again(struct rank *self) {
  for (int round = 0; round < 2; round++) {
    if (round == self->index) sleep_seconds(0.1);
    mcclComm_t comm;
    OK(mcclCommInitFromEnv(&comm, NULL));
    OK(mcclBarrier(comm, NULL));
    OK(mcclCommDestroy(comm));
  }
}

static void a_wrong_key_is_named_on_a_later_port(struct rank *self) {
  if (self->index == 0) setenv("MCCL_TIMEOUT", "4", 1);
  if (self->index == 1) rank_set_file(self, "MCCL_KEY_FILE", TESTNET_OTHER_KEY);
  FAILS(mcclCommInitFromEnv(&self->comm, NULL), self->index ? mcclInvalidUsage : mcclTimeout,
        "MCCL_KEY_FILE");
}

static void ports_that_are_all_taken_are_named(struct rank *self) {
  setenv("MCCL_TIMEOUT", "0.2", 1);
  if (self->index == 0)
    FAILS(mcclCommInitFromEnv(&self->comm, NULL), mcclInvalidUsage, "29501 to 29508",
          "MASTER_PORT");
}

static void ranks_that_differ_in_their_job_id_are_told_so(struct rank *self) {
  setenv("MCCL_JOB_ID", self->index ? "a" : "b", 1);
  setenv("MCCL_TIMEOUT", "3", 1);
  FAILS(mcclCommInitFromEnv(&self->comm, NULL), mcclTimeout, "MCCL_JOB_ID");
}

static void ranks_that_nothing_names_are_refused(struct rank *self) {
  container_hide_processes();
  setenv("RANK", "1", 1);
  setenv("WORLD_SIZE", "2", 1);
  setenv("LOCAL_WORLD_SIZE", "2", 1);
  FAILS(mcclCommInitFromEnv(&self->comm, NULL), mcclInvalidUsage, "pid namespace", "MCCL_JOB_ID");
}

#define TWO_JOBS(how)                                                                              \
  .ranks = 4, .hosts = "0101", .manual_start = true, .network.rails = 1, .prepare = (how)
#define TAKEN(count)                                                                               \
  .ranks = 2, .manual_start = true, .network.rails = 1, .prepare = occupy_the_next_ports,          \
  .variant = (count)

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_MIX(each_job_gets_its_own_sum, TWO_JOBS(differ_in_a_variable), .argument = "MASTER_PORT",
             .settings = PORT_RANGE),
      ON_MIX(each_job_gets_its_own_sum, TWO_JOBS(differ_in_the_key_too), .argument = "MASTER_PORT"),
      ON_MIX(each_job_gets_its_own_sum, TWO_JOBS(differ_in_a_variable), .argument = "MCCL_JOB_ID"),
      ON_MIX(each_job_gets_its_own_sum, TWO_JOBS(differ_in_a_variable),
             .argument = "TORCHELASTIC_RUN_ID"),
      ON_MIX(each_job_gets_its_own_sum, TWO_JOBS(be_two_steps_of_one_slurm_job),
             .settings = PORT_RANGE),
      ON_SHM(each_job_gets_its_own_sum, .ranks = 4, .manual_start = true,
             .prepare = differ_in_a_variable, .argument = "MCCL_JOB_ID"),
      ON_UDP(ranks_meet_on_a_later_port_again_and_again, TAKEN(7)),
      ON_UDP(a_wrong_key_is_named_on_a_later_port, TAKEN(1)),
      ON_UDP(ports_that_are_all_taken_are_named, TAKEN(8)),
      ON_UDP(ranks_that_differ_in_their_job_id_are_told_so, .ranks = 2, FROM_VARIABLES,
             .network.rails = 1),
      ON_SHM(ranks_that_nothing_names_are_refused, .ranks = 1, .manual_start = true),
  };
  return RUN_TESTS(tests, argc, argv);
}
