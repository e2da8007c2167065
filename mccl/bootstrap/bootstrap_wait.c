/* A rank's waits during start-up, with their deadlines and its regular checks. */
#include "mccl/bootstrap/bootstrap_private.h"
#include "transport/os/clock.h"
#include "transport/os/fork_guard.h"

/* The rendezvous server enforces the ranks' deadlines, because only it can say which ranks are
 * missing. A rank waits this much longer, to receive that message. */
static const uint64_t server_grace_ns = 500 * NS_PER_MS;
/* While a rank waits for rank 0, that host's name may appear, or move to another address. */
static const uint64_t unresolved_pause_ns = 250 * NS_PER_MS;
static const uint64_t resolved_pause_ns = 2 * NS_PER_S;

uint64_t bootstrap_pause_ns(int ranks, uint64_t usual_ns) {
  enum { LONGEST_NS = 250 * NS_PER_MS, RANKS_AT_LONGEST = 512 };
  _Static_assert(LONGEST_NS < COUNTDOWN_LONGEST_GAP_NS, "a pause is not taken for a suspension");
  if (ranks <= MAX_RANKS_WITHOUT_RELAYS) return usual_ns;
  uint64_t pause_ns = earlier(LONGEST_NS, (uint64_t)ranks * LONGEST_NS / RANKS_AT_LONGEST);
  return pause_ns > usual_ns ? pause_ns : usual_ns;
}

/* A launcher's rank 0 may be on a host that is not up yet, so only the timeout ends that wait. */
static void check_server_host(struct bootstrap *bootstrap) {
  const struct rendezvous_address *rendezvous = &bootstrap->rendezvous;
  if (!rendezvous->host_timeout_ns) return;
  bool answers = bootstrap->channel ? channel_is_answered(bootstrap->channel)
                                    : !bootstrap->search || rendezvous->recurring ||
                                          rendezvous_search_is_answered(bootstrap->search);
  if (answers) bootstrap->silence_limit = countdown_start(rendezvous->host_timeout_ns);
  if (answers || countdown_left(&bootstrap->silence_limit) > 0) return;
  bootstrap_fail_with_children(bootstrap, bootstrap_raise_silence(bootstrap));
}

/* Runs the loop until there is news, for `span_ns` at most, and then the hook if it is due. */
static void turn(struct bootstrap *bootstrap, uint64_t span_ns) {
  _Static_assert(WAITING_HOOK_INTERVAL_NS <= COUNTDOWN_TICK_NS, "turns are short enough");
  struct waiting_hook hook = bootstrap->options.waiting;
  uint64_t deadline_ns = earlier(deadline_after(span_ns), bootstrap->next_hook_ns);
  bootstrap->has_news = false;
  bootstrap_fail(bootstrap, loop_run(bootstrap->loop, &bootstrap->has_news, deadline_ns));
  if (clock_now_ns() < bootstrap->next_hook_ns) return;
  bootstrap->next_hook_ns =
      deadline_after(bootstrap_pause_ns(bootstrap->options.ranks, WAITING_HOOK_INTERVAL_NS));
  if (bootstrap->failure.code == mcclSuccess) check_server_host(bootstrap);
  if (bootstrap->move && countdown_left(&bootstrap->move_limit) == 0) upstream_stay(bootstrap);
  relay_check_hosts(bootstrap->relay);
  if (!hook.check || bootstrap->failure.code != mcclSuccess) return;
  fork_guard_release();
  mcclResult_t result = hook.check(hook.context);
  fork_guard_hold();
  bootstrap->interrupted = result != mcclSuccess;
  bootstrap_fail(bootstrap, result);
}

mcclResult_t bootstrap_wait_for(struct bootstrap *bootstrap, uint64_t span_ns) {
  struct countdown pause = countdown_start(span_ns);
  do turn(bootstrap, pause.left_ns);
  while (bootstrap->failure.code == mcclSuccess && countdown_left(&pause) > 0);
  return bootstrap_result(bootstrap);
}

static void resolve_again_if_due(struct bootstrap *bootstrap) {
  struct rendezvous_address *rendezvous = &bootstrap->rendezvous;
  uint64_t pause_ns = rendezvous->endpoint.count ? resolved_pause_ns : unresolved_pause_ns;
  if (!rendezvous->master.name[0] || rendezvous->is_own ||
      clock_now_ns() - bootstrap->resolved_ns < pause_ns)
    return;
  fork_guard_release();
  bool changed = master_address_resolve(&rendezvous->master, &rendezvous->endpoint);
  fork_guard_hold();
  /* Count all of that time, so that a slow name server is not taken for a suspended process. */
  countdown_charge(&bootstrap->join_limit, NEVER_NS);
  bootstrap->resolved_ns = clock_now_ns();
  if (changed && !fork_guard_is_exiting()) upstream_search(bootstrap);
}

/* A reply counts even if the server closed right after sending it. */
mcclResult_t bootstrap_await_reply(struct bootstrap *bootstrap, struct countdown *limit) {
  bootstrap->replied = false;
  while (!bootstrap->replied && bootstrap->failure.code == mcclSuccess &&
         countdown_left(limit) > 0) {
    if (bootstrap->search) resolve_again_if_due(bootstrap);
    turn(bootstrap, limit->left_ns);
  }
  struct countdown grace = countdown_start(server_grace_ns);
  while (!bootstrap->replied && bootstrap->failure.code == mcclSuccess) {
    if (bootstrap->search)
      bootstrap_fail(bootstrap,
                     bootstrap_raise_unreachable(bootstrap, mcclTimeout,
                                                 rendezvous_search_progress(bootstrap->search)));
    else if (countdown_left(&grace) > 0)
      turn(bootstrap, grace.left_ns);
    else
      bootstrap_fail_with_children(bootstrap, bootstrap_raise_no_answer(bootstrap));
  }
  /* The loop stands still between calls, and this rank may next wait for one of its children. */
  while (!relay_is_flushed(bootstrap->relay) && bootstrap->failure.code == mcclSuccess &&
         countdown_left(limit) > 0)
    turn(bootstrap, limit->left_ns);
  return bootstrap->replied ? mcclSuccess : bootstrap_result(bootstrap);
}
