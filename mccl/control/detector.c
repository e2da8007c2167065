#include "mccl/control/detector.h"

#include <stdlib.h>

/* News that comes sooner after the last is sent together with what follows it. */
static const uint64_t gossip_pause_ns = 50 * NS_PER_MS;
/* A rank that departs may have been the only one to watch others. They are looked for after this
 * time, by which an orderly shutdown is over. */
static const uint64_t recount_after_ns = NS_PER_S;
/* A doubt counts once nobody has heard from the rank for this long. */
static const uint64_t doubt_limit_ns = 1400 * NS_PER_MS;

bool detector_init(struct detector *detector, const struct membership *membership,
                   const struct group_context *context, struct group_table *groups) {
  *detector = (struct detector){.overlay = {context->peers, context->liveness, membership->rank,
                                            membership->ranks, OVERLAY_STARTING},
                                .peers = context->peers,
                                .router = context->router,
                                .liveness = context->liveness,
                                .groups = groups,
                                .one_machine = membership->one_machine,
                                .dead = calloc((size_t)membership->ranks, sizeof *detector->dead),
                                .needs_repair = true,
                                .repair_ns = NEVER_NS,
                                .tick_ns = membership->one_machine ? NEVER_NS : 0,
                                .recount_ns = NEVER_NS};
  return detector->dead != NULL;
}

void detector_free(struct detector *detector) { free(detector->dead); }

void detector_set_shape(struct detector *detector, enum overlay_shape shape) {
  detector->needs_repair |= detector->overlay.shape != shape;
  detector->overlay.shape = shape;
  if (shape == OVERLAY_ANCHORED) peers_doubt_resets(detector->peers);
}

static void repair_after(struct detector *detector, uint64_t span_ns) {
  if (!detector->is_settling) detector->repair_ns = deadline_after(span_ns);
  detector->is_settling |= span_ns <= CONTROL_SETTLE_NS;
}

enum { ALL_CONNECTIONS = -1 };

static void tell(struct detector *detector, int to, const struct message *message) {
  if (to == ALL_CONNECTIONS)
    peers_broadcast(detector->peers, message);
  else
    peers_send(detector->peers, to, message);
}

static void tell_closed_groups(struct detector *detector, int to, int rank) {
  const struct range_set *closed = peers_closed_groups(detector->peers, rank);
  for (size_t i = 0; i < closed->count; i++)
    tell(detector, to,
         &(struct message){MESSAGE_CLOSED_GROUPS, .closed = {rank, closed->ranges[i]}});
}

/* Whoever learns of a death must already know which groups it spares. */
static void tell_death(struct detector *detector, int to, int dead) {
  tell_closed_groups(detector, to, dead);
  tell(detector, to, &(struct message){MESSAGE_DEATH, .rank = dead});
}

static struct message current_news(struct detector *detector) {
  return (struct message){MESSAGE_LIVENESS,
                          .liveness = liveness_current_message(detector->liveness)};
}

void detector_flush(struct detector *detector) {
  if (detector->one_machine || !liveness_has_news(detector->liveness)) return;
  struct message news = current_news(detector);
  peers_offer_to_all(detector->peers, detector->overlay.rank, &news);
  liveness_set_news(detector->liveness, false);
  detector->gossip_ns = deadline_after(gossip_pause_ns);
}

/* Tells a new neighbour what it may have missed. */
static void greet(struct detector *detector, int rank) {
  tell_closed_groups(detector, rank, detector->overlay.rank);
  for (int i = 0; i < detector->dead_count; i++) tell_death(detector, rank, detector->dead[i]);
  if (detector->one_machine) return;
  router_note_connection(detector->router, rank);
  if (!liveness_is_active(detector->liveness) && peers_departures(detector->peers) == 0) return;
  for (int other = 0; other < detector->overlay.ranks; other++)
    if (liveness_silence_ns(detector->liveness, other) > 0)
      tell_closed_groups(detector, rank, other);
  struct message news = current_news(detector);
  peers_send(detector->peers, rank, &news);
}

static void note_departure(struct detector *detector, int rank, enum peer_state state) {
  if (state == PEER_DEAD) {
    detector->dead[detector->dead_count++] = rank;
    tell_death(detector, ALL_CONNECTIONS, rank);
  }
  detector->needs_repair |= state == PEER_ABSENT || detector->dead_count > 0;
  repair_after(detector, CONTROL_SETTLE_NS);

  liveness_note_gone(detector->liveness, rank);
  if (state == PEER_LEFT && !liveness_has_news(detector->liveness))
    detector->gossip_ns = deadline_after(CONTROL_SETTLE_NS);
  liveness_set_news(detector->liveness, true);
  if (state == PEER_ABSENT) return;
  uint64_t wait_ns = liveness_is_active(detector->liveness) ? 0 : recount_after_ns;
  detector->recount_ns = earlier(detector->recount_ns, deadline_after(wait_ns));
}

void detector_note_change(struct detector *detector, int rank) {
  enum peer_state state = peers_state(detector->peers, rank);
  group_table_note_change(detector->groups);
  if (state > PEER_CONNECTED) {
    note_departure(detector, rank, state);
    return;
  }
  detector->needs_repair |= !detector->one_machine && !detector->is_settling;
  if (state == PEER_CONNECTED) {
    greet(detector, rank);
  } else if (rank == overlay_neighbour(&detector->overlay, 1)) {
    detector->needs_repair = true;
    repair_after(detector, PEERS_RECONNECT_PAUSE_NS + CONTROL_SETTLE_NS);
  }
}

/* Whoever finds a rank silent must already know which groups that spares. */
void detector_note_silence(struct detector *detector, int rank) {
  tell_closed_groups(detector, ALL_CONNECTIONS, rank);
  liveness_suspect(detector->liveness, rank);
}

static void mark_gone(struct detector *detector, int rank, enum peer_state state) {
  peers_mark_gone(detector->peers, rank, state);
  detector_note_change(detector, rank);
}

static void vouch_for_peers(struct detector *detector) {
  if (!liveness_is_active(detector->liveness)) return;
  for (int rank = 0; rank < detector->overlay.ranks; rank++)
    if (peers_is_answered(detector->peers, rank)) liveness_vouch(detector->liveness, rank);
}

static void receive_news(struct detector *detector, const struct liveness_message *news) {
  if (news->entries.size != (size_t)detector->overlay.ranks) return;
  liveness_receive(detector->liveness, news, clock_now_ns());
  /* A connection of this rank's own will say more, and in the right order. If it was reset, and
   * the rank is gone, then this rank may be the only one to know that there was no goodbye. */
  for (int rank = 0; rank < detector->overlay.ranks; rank++)
    if (news->entries.bytes[rank] == LIVENESS_GONE && rank != detector->overlay.rank &&
        peers_state(detector->peers, rank) < PEER_CONNECTED)
      mark_gone(detector, rank,
                peers_doubt(detector->peers, rank) == DOUBT_RESET ? PEER_DEAD : PEER_ABSENT);
  vouch_for_peers(detector);
}

/* What a rank says of itself goes no further. What is said of a silent one is passed on. */
static void receive_closed_groups(struct detector *detector, int from,
                                  const struct message *message) {
  struct closed_groups closed = message->closed;
  struct range_set *known = peers_closed_groups(detector->peers, closed.process);
  bool is_new = !range_set_covers(known, closed.ids);
  if (range_set_add(known, closed.ids) && is_new && closed.process != from &&
      !detector->one_machine)
    peers_broadcast(detector->peers, message);
}

void detector_receive(struct detector *detector, int rank, const struct message *message) {
  int ranks = detector->overlay.ranks;
  if (message->type == MESSAGE_CLOSED_GROUPS && message->closed.process < ranks)
    receive_closed_groups(detector, rank, message);
  else if (message->type == MESSAGE_LIVENESS)
    receive_news(detector, &message->liveness);
  else if (message->type == MESSAGE_DEATH && message->rank < ranks &&
           peers_state(detector->peers, message->rank) != PEER_DEAD)
    mark_gone(detector, message->rank, PEER_DEAD);
}

/* A refusal alone says little, but beside a death it shows that more ranks died at once. */
static void settle_doubt(struct detector *detector, int rank) {
  enum peer_doubt doubt = peers_doubt(detector->peers, rank);
  bool is_silent = liveness_silence_ns(detector->liveness, rank) >= doubt_limit_ns;
  if (doubt == DOUBT_RESET && !liveness_is_suspect(detector->liveness, rank))
    peers_end_doubt(detector->peers, rank);
  else if (doubt == DOUBT_RESET && is_silent)
    mark_gone(detector, rank, PEER_DEAD);
  else if (doubt == DOUBT_REFUSED && is_silent && detector->dead_count > 0)
    mark_gone(detector, rank, PEER_ABSENT);
}

static void tick(struct detector *detector, uint64_t now_ns) {
  int ranks = detector->overlay.ranks;
  detector->tick_ns = now_ns + LIVENESS_TICK_NS;
  peers_check_answers(detector->peers);
  if (now_ns >= detector->recount_ns) {
    detector->recount_ns = NEVER_NS;
    for (int rank = 0; rank < ranks; rank++) liveness_suspect(detector->liveness, rank);
  }
  liveness_tick(detector->liveness, now_ns);
  vouch_for_peers(detector);
  for (int rank = 0; rank < ranks; rank++) settle_doubt(detector, rank);
  if (liveness_longest_silence_ns(detector->liveness) >= LIVENESS_LEAST_TIMEOUT_NS)
    group_table_note_silence(detector->groups);
  router_resend(detector->router);
  detector->needs_repair |= !detector->is_settling;
}

uint64_t detector_serve(struct detector *detector) {
  uint64_t now_ns = clock_now_ns();
  if (now_ns >= detector->repair_ns) {
    detector->repair_ns = NEVER_NS;
    detector->is_settling = false;
    detector->needs_repair = true;
  }
  if (now_ns >= detector->tick_ns) tick(detector, now_ns);
  if (detector->needs_repair) overlay_repair(&detector->overlay);
  detector->needs_repair = false;
  if (now_ns >= detector->gossip_ns) detector_flush(detector);
  bool holds_news = !detector->one_machine && liveness_has_news(detector->liveness);
  return earlier(earlier(detector->repair_ns, detector->tick_ns),
                 holds_news ? detector->gossip_ns : NEVER_NS);
}

bool detector_is_spreading(struct detector *detector) {
  int next = overlay_neighbour(&detector->overlay, 1);
  return detector->dead_count > 0 && peers_state(detector->peers, next) == PEER_CONNECTING &&
         !peers_is_out_of_reach(detector->peers, next);
}
