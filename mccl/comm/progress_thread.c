#include "mccl/comm/progress_thread.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include "mccl/base/thread.h"
#include "mccl/comm/comm.h"
#include "mccl/comm/progress.h"
#include "transport/os/clock.h"

/* While callers come and go, sleeping on the sockets would wake this thread for every packet. So it
 * looks in at this interval instead, until they have stayed away for DORMANT_AFTER_NS. */
static const uint64_t TICK_NS = 2 * NS_PER_MS;
static const uint64_t DORMANT_AFTER_NS = 50 * NS_PER_MS;
/* See shm_arm. */
static const uint64_t FIRST_SLEEP_NS = NS_PER_MS;

/* The thread's own state. */
struct shift {
  struct mcclComm *comm;
  bool has_network;
  uint32_t visits;
  uint64_t visited_ns, served_ns;
  uint64_t moves_at_sleep;

  /* What to sleep on next; the first is the thread's event. */
  struct pollfd fds[2 + NETWORK_MAX_DESCRIPTORS];
  int fd_count;
  uint64_t wake_ns;
};

static void wake_by(struct shift *shift, uint64_t time_ns) {
  if (time_ns < shift->wake_ns) shift->wake_ns = time_ns;
}

static void leave_it_to_the_caller(struct shift *shift, uint64_t now_ns) {
  wake_by(shift, now_ns + (shift->has_network ? TICK_NS : WATCHDOG_INTERVAL_NS));
}

static uint64_t moves(const struct mcclComm *comm) {
  return comm->collective_moves + comm->matcher.messages;
}

/* Returns false if it stopped early, with things still moving. */
static bool work(struct shift *shift) {
  struct mcclComm *comm = shift->comm;
  uint64_t until_ns = shift->served_ns + WATCHDOG_INTERVAL_NS;
  struct patience patience = {0};
  while (comm->drivers == 0 && !comm->background.stopping && clock_now_ns() < until_ns) {
    bool moved = progress_pass(comm);
    bool worth_a_core =
        comm->sleepers > 0 && moves(comm) != shift->moves_at_sleep && progress_has_work(comm);
    if ((!moved && !worth_a_core) || !progress_persist(comm, &patience, moved)) return true;
  }
  return false;
}

static void listen_to_host(struct shift *shift, uint64_t now_ns) {
  struct mcclComm *comm = shift->comm;
  if (shm_arm(comm->transports.shm)) wake_by(shift, now_ns + FIRST_SLEEP_NS);
  shift->fds[shift->fd_count++] = (struct pollfd){shm_doorbell(comm->transports.shm), POLLIN, 0};
  if (progress_pass(comm)) wake_by(shift, now_ns);
}

static void listen_to_network(struct shift *shift, uint64_t now_ns) {
  struct mcclComm *comm = shift->comm;
  struct network *network = comm->transports.network;
  uint64_t deadline_ns;
  int count = network_prepare_sleep(network, shift->fds + shift->fd_count, &deadline_ns);
  bool urgent = progress_has_work(comm) || network_has_backlog(network);
  if (!urgent && now_ns - shift->visited_ns < DORMANT_AFTER_NS) {
    wake_by(shift, now_ns + TICK_NS);
    return;
  }
  shift->fd_count += count;
  wake_by(shift, deadline_ns);
  comm->background.on_sockets = true;
}

static void serve(struct shift *shift) {
  struct mcclComm *comm = shift->comm;
  comm->background.on_sockets = false;
  bool exhausted = work(shift);
  uint64_t now_ns = clock_now_ns();
  if (!comm_has_failed(comm)) watchdog_check(comm, now_ns);
  if (comm_has_failed(comm)) {
    progress_pass(comm);
  } else if (comm->drivers > 0) {
    leave_it_to_the_caller(shift, now_ns);
  } else if (!exhausted) {
    wake_by(shift, now_ns);
  } else {
    shift->moves_at_sleep = moves(comm);
    if (comm->unfinished > 0) wake_by(shift, now_ns + WATCHDOG_INTERVAL_NS);
    if (comm->transports.shm && progress_has_work(comm)) listen_to_host(shift, now_ns);
    if (comm->transports.network) listen_to_network(shift, now_ns);
  }
  recorder_refresh(comm);
}

static void sleep_until_needed(struct shift *shift) {
  struct progress_thread *background = &shift->comm->background;
  uint64_t now_ns = clock_now_ns();
  if (shift->wake_ns <= now_ns) return;
  struct timespec nap = clock_timespec(shift->wake_ns - now_ns);
  background->asleep = true;
  shift->fds[0].revents = 0;
  if (!background->wanted)
    ppoll(shift->fds, (nfds_t)shift->fd_count, shift->wake_ns == NEVER_NS ? NULL : &nap, NULL);
  background->asleep = false;
  eventfd_t count;
  if (shift->fds[0].revents) eventfd_read(background->event, &count);
}

static void *run(void *argument) {
  struct mcclComm *comm = argument;
  struct shift shift = {.comm = comm,
                        .has_network = comm->transports.network != NULL,
                        .fds[0] = {comm->background.event, POLLIN, 0}};
  for (;;) {
    bool wanted = atomic_exchange(&comm->background.wanted, false);
    if (comm->background.stopping) return NULL;
    uint64_t now_ns = clock_now_ns();
    uint32_t visits = comm->visits;
    bool driven = comm->drivers > 0;
    if (driven || visits != shift.visits) shift.visited_ns = now_ns;
    shift.visits = visits;
    shift.fd_count = 1;
    shift.wake_ns = comm_settle_failure(comm, now_ns);
    /* Even asking for the lock would get in the way of a caller that is driving. */
    if (driven && !wanted && now_ns - shift.served_ns < WATCHDOG_INTERVAL_NS) {
      leave_it_to_the_caller(&shift, now_ns);
    } else {
      shift.served_ns = now_ns;
      comm_lock(comm);
      serve(&shift);
      comm_unlock(comm);
    }
    sleep_until_needed(&shift);
  }
}

mcclResult_t progress_thread_init(struct progress_thread *background) {
  background->event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  return background->event >= 0 ? mcclSuccess : error_from_errno("make an event descriptor");
}

void progress_thread_free(struct progress_thread *background) { close(background->event); }

mcclResult_t progress_thread_start(struct mcclComm *comm) {
  mcclResult_t result = thread_start(&comm->background.thread, "mccl-progress", run, comm);
  comm->background.started = result == mcclSuccess;
  return result;
}

void progress_thread_stop(struct progress_thread *background) {
  background->stopping = true;
  progress_thread_wake(background);
  if (background->started) pthread_join(background->thread, NULL);
}

void progress_thread_wake(struct progress_thread *background) {
  background->wanted = true;
  if (atomic_exchange(&background->asleep, false)) eventfd_write(background->event, 1);
}

void progress_thread_take_over(struct mcclComm *comm) {
  struct progress_thread *background = &comm->background;
  struct network *network = comm->transports.network;
  if (comm->unfinished == 0 && TAILQ_EMPTY(&comm->finished) && !background->on_sockets &&
      !(network && network_has_backlog(network)))
    return;
  background->on_sockets = false;
  progress_thread_wake(background);
}
