#include "mccl/control/signals.h"

#include <stdlib.h>

#include "transport/os/clock.h"

/* Senders repeat their signals, so an old one is worth little. */
static const uint64_t signal_life_ns = 2 * NS_PER_S;

struct queued_signal {
  TAILQ_ENTRY(queued_signal) link;
  int process;
  uint64_t expires_ns;
  size_t size;
  uint8_t bytes[];
};

void signals_init(struct signals *signals) {
  pthread_mutex_init(&signals->mutex, NULL);
  TAILQ_INIT(&signals->added);
  TAILQ_INIT(&signals->waiting);
}

void signals_free(struct signals *signals) {
  TAILQ_CONCAT(&signals->waiting, &signals->added, link);
  for (struct queued_signal *each = TAILQ_FIRST(&signals->waiting), *next; each; each = next) {
    next = TAILQ_NEXT(each, link);
    free(each);
  }
  pthread_mutex_destroy(&signals->mutex);
}

void signals_add(struct signals *signals, int process, const void *bytes, size_t size) {
  struct queued_signal *made = malloc(sizeof *made + size);
  if (!made) return;
  *made = (struct queued_signal){
      .process = process, .expires_ns = deadline_after(signal_life_ns), .size = size};
  memcpy(made->bytes, bytes, size);
  pthread_mutex_lock(&signals->mutex);
  TAILQ_INSERT_TAIL(&signals->added, made, link);
  pthread_mutex_unlock(&signals->mutex);
}

uint64_t signals_serve(struct signals *signals, struct router *router) {
  pthread_mutex_lock(&signals->mutex);
  TAILQ_CONCAT(&signals->waiting, &signals->added, link);
  pthread_mutex_unlock(&signals->mutex);
  for (struct queued_signal *each = TAILQ_FIRST(&signals->waiting), *next; each; each = next) {
    next = TAILQ_NEXT(each, link);
    if (router_connect(router, each->process))
      router_offer(router, each->process,
                   &(struct message){MESSAGE_SIGNAL, .payload = {each->bytes, each->size}});
    else if (clock_now_ns() < each->expires_ns)
      continue;
    TAILQ_REMOVE(&signals->waiting, each, link);
    free(each);
  }
  return TAILQ_EMPTY(&signals->waiting) ? NEVER_NS : deadline_after(PEERS_RECONNECT_PAUSE_NS);
}
