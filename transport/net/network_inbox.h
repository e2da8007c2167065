/* What the control plane hands to a network: peers' signals, and the TCP streams that they have
 * dialled. Any thread may post, and then wakes the thread that polls the network. The creator frees
 * an inbox, after the network has been closed. */
#ifndef TRANSPORT_NET_NETWORK_INBOX_H
#define TRANSPORT_NET_NETWORK_INBOX_H

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "transport/ports/tcp/tcp_preface.h"
#include "transport/reliable/path_signal.h"

struct inbox_item {
  STAILQ_ENTRY(inbox_item) link;
  uint32_t rank;
  int socket; /* -1 for a signal */
  union {
    struct path_signal signal;
    struct tcp_preface preface;
  };
};

struct network_inbox {
  uint32_t rank, ranks;
  struct secret secret;
  atomic_bool has_items;
  pthread_mutex_t lock;
  STAILQ_HEAD(, inbox_item) items;
  unsigned signal_count;
  uint32_t *serials; /* of the latest preface from each port of each rank; made on first use */
};

void network_inbox_init(struct network_inbox *inbox, uint32_t rank, uint32_t ranks,
                        const struct secret *secret);
void network_inbox_free(struct network_inbox *inbox);

/* Drops the signal if too many wait, since its sender repeats it. */
bool network_inbox_post_signal(struct network_inbox *inbox, uint32_t rank,
                               const struct path_signal *signal);
/* Keeps a copy of the socket, unless the preface is forged or has been seen before. */
bool network_inbox_post_stream(struct network_inbox *inbox, int socket,
                               const uint8_t preface[TCP_PREFACE_BYTES]);

static inline bool network_inbox_has_items(const struct network_inbox *inbox) {
  return inbox && inbox->has_items;
}

/* Returns the oldest item, or NULL. The caller frees it, and owns its socket. */
struct inbox_item *network_inbox_take(struct network_inbox *inbox);

#endif
