#include "transport/net/network_inbox.h"

#include <fcntl.h>
#include <stdlib.h>

#include "transport/os/fork_guard.h"

/* This bounds the signals that wait, since the network may not be polled for a long time. */
enum { SIGNALS_PER_RANK = 4 };

void network_inbox_init(struct network_inbox *inbox, uint32_t rank, uint32_t ranks,
                        const struct secret *secret) {
  *inbox = (struct network_inbox){.rank = rank, .ranks = ranks, .secret = *secret};
  pthread_mutex_init(&inbox->lock, NULL);
  STAILQ_INIT(&inbox->items);
}

void network_inbox_free(struct network_inbox *inbox) {
  for (struct inbox_item *item; (item = network_inbox_take(inbox)); free(item))
    fork_guard_close(item->socket);
  free(inbox->serials);
  keys_wipe(&inbox->secret, sizeof inbox->secret);
  pthread_mutex_destroy(&inbox->lock);
}

/* Needs the lock. */
static bool append(struct network_inbox *inbox, const struct inbox_item *item) {
  struct inbox_item *copy = malloc(sizeof *copy);
  if (!copy) return false;
  *copy = *item;
  STAILQ_INSERT_TAIL(&inbox->items, copy, link);
  inbox->signal_count += item->socket < 0;
  inbox->has_items = true;
  return true;
}

static bool is_peer(const struct network_inbox *inbox, uint32_t rank) {
  return rank < inbox->ranks && rank != inbox->rank;
}

bool network_inbox_post_signal(struct network_inbox *inbox, uint32_t rank,
                               const struct path_signal *signal) {
  pthread_mutex_lock(&inbox->lock);
  bool posted = is_peer(inbox, rank) && inbox->signal_count < SIGNALS_PER_RANK * inbox->ranks &&
                append(inbox, &(struct inbox_item){.rank = rank, .socket = -1, .signal = *signal});
  pthread_mutex_unlock(&inbox->lock);
  return posted;
}

/* Needs the lock. */
static bool take_serial(struct network_inbox *inbox, const struct tcp_preface *preface) {
  if (!inbox->serials) inbox->serials = calloc(inbox->ranks, MAX_PORTS * sizeof *inbox->serials);
  if (!inbox->serials) return false;
  uint32_t *latest = &inbox->serials[preface->sender * MAX_PORTS + preface->sender_port];
  if (preface->serial <= *latest) return false;
  *latest = preface->serial;
  return true;
}

bool network_inbox_post_stream(struct network_inbox *inbox, int socket,
                               const uint8_t preface[TCP_PREFACE_BYTES]) {
  struct inbox_item item;
  if (!tcp_preface_decode(&item.preface, &inbox->secret, inbox->rank, preface) ||
      !is_peer(inbox, item.preface.sender) || item.preface.sender_port >= MAX_PORTS)
    return false;
  item.rank = item.preface.sender;
  item.socket = fork_guard_own(fcntl(socket, F_DUPFD_CLOEXEC, 0));
  if (item.socket < 0) return false;
  pthread_mutex_lock(&inbox->lock);
  bool posted = take_serial(inbox, &item.preface) && append(inbox, &item);
  pthread_mutex_unlock(&inbox->lock);
  if (!posted) fork_guard_close(item.socket);
  return posted;
}

struct inbox_item *network_inbox_take(struct network_inbox *inbox) {
  pthread_mutex_lock(&inbox->lock);
  struct inbox_item *item = STAILQ_FIRST(&inbox->items);
  if (item) {
    STAILQ_REMOVE_HEAD(&inbox->items, link);
    inbox->signal_count -= item->socket < 0;
  }
  inbox->has_items = !STAILQ_EMPTY(&inbox->items);
  pthread_mutex_unlock(&inbox->lock);
  return item;
}
