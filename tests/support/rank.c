/* What runs inside a rank. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/board.h"

static struct rank_status *own_status(struct rank *self) {
  return &self->board->ranks[self->index];
}

void rank_meet(struct rank *self) {
  int barrier = ++own_status(self)->barriers;
  for (int other = 0; other < self->ranks; other++) {
    struct rank_status *record = &self->board->ranks[other];
    while (record->barriers < barrier && !record->doomed && !record->ended)
      sleep_seconds(POLL_SECONDS);
  }
}

void rank_await_end(struct rank *self, int other) {
  while (!self->board->ranks[other].ended) sleep_seconds(POLL_SECONDS);
}

mcclUniqueId rank_share_id(struct rank *self) {
  if (self->index == 0) OK(mcclGetUniqueId(&self->board->id));
  rank_meet(self);
  mcclUniqueId id = self->board->id;
  rank_meet(self);
  return id;
}

mcclResult_t rank_join(struct rank *self, mcclComm_t *comm, mcclConfig_t *config) {
  return mcclCommInitRankConfig(comm, self->ranks, rank_share_id(self), self->index, config);
}

void rank_set_file(struct rank *self, const char *variable, const char *contents) {
  const char *path = TEXT("%s/%s.%d", self->directory, variable, self->index);
  write_file(path, contents, 0600);
  setenv(variable, path, 1);
}

void rank_set_launcher_variables(struct rank *self) {
  setenv("RANK", TEXT("%d", self->index), 1);
  setenv("WORLD_SIZE", TEXT("%d", self->ranks), 1);
  setenv("MASTER_PORT", TEXT("%d", self->board->master_port), 1);
  setenv("MASTER_ADDR", self->network ? testnet_first_address(self->network) : "127.0.0.1", 1);
  if (self->network) rank_set_file(self, "MCCL_KEY_FILE", TESTNET_KEY);
}

double rank_clock(const struct rank *self) { return board_clock(self->board); }

void rank_mark_time(struct rank *self) { self->board->mark = rank_clock(self); }

double rank_seconds_since_mark(const struct rank *self) {
  double mark = self->board->mark;
  return rank_clock(self) - mark;
}

void rank_signal_after(struct rank *self, int signal, double seconds) {
  own_status(self)->signal_time = seconds_now() + seconds;
  own_status(self)->signal = signal;
}

void rank_stop_after(struct rank *self, double delay, double seconds) {
  own_status(self)->stop_seconds = seconds;
  rank_signal_after(self, SIGSTOP, delay);
}

void rank_await_stop(struct rank *self, int other) {
  while (!self->board->ranks[other].was_stopped) sleep_seconds(POLL_SECONDS);
}

void rank_resume(struct rank *self, int other) { self->board->ranks[other].signal_time = 0; }

void rank_die(struct rank *self) {
  own_status(self)->doomed = true;
  rank_mark_time(self);
  raise(SIGKILL);
  abort();
}

static void apply_settings(const struct rank *self) {
  static const char *const transports[] = {[TRANSPORTS_SHM] = "shm",
                                           [TRANSPORTS_UDP] = "udp",
                                           [TRANSPORTS_TCP] = "tcp",
                                           [TRANSPORTS_MIXED] = "auto"};
  const struct job *job = self->job;
  setenv("MCCL_TRANSPORT", transports[job->transports], 1);
  if (self->network) {
    unsetenv("MCCL_SOCKET_IFNAME");
  } else {
    setenv("MCCL_SOCKET_IFNAME", "lo", 1);
    if (job->transports == TRANSPORTS_MIXED)
      setenv("MCCL_HOSTID", TEXT("host%d", self->hosts[self->index]), 1);
  }
  char *settings = strdup(job->settings ? job->settings : "");
  for (char *rest = settings, *value; (value = strsep(&rest, " "));) {
    const char *name = strsep(&value, "=");
    if (value) setenv(name, value, 1);
  }
  free(settings);
}

void rank_main(struct rank *self) {
  const struct job *job = self->job;
  if (self->network) testnet_enter(self->network, self->hosts[self->index]);
  apply_settings(self);
  if (job->prepare) {
    job->prepare(self);
    rank_meet(self);
  }
  if (!job->manual_start) {
    OK(rank_join(self, &self->comm, NULL));
    rank_meet(self); /* or a failure in the body could fail a slower rank's start-up */
  }
  job->body(self);
  if (self->comm) OK(mcclCommDestroy(self->comm));
  exit(EXIT_SUCCESS); /* not _exit: leak checks and the library's own exit path must run */
}
