/* Measures whether stripes contend. Each thread drives both ends of a stripe of its own, over
 * encrypted UDP on loopback, so two cores are enough for two stripes. Usage: stripes_bench */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/networks.h"
#include "transport/os/clock.h"

enum { MESSAGE_BYTES = 60 << 10, MESSAGES = 8, MOST_STRIPES = 4, ROUNDS = 7 };

#define ROUND_NS (300 * NS_PER_MS)

struct stripe_ends {
  struct network *networks[2];
  struct link_group *groups[2];
  struct link *links[2];
  pthread_t thread;
  double bytes_per_ns;
};

static void require(bool holds, const char *reason) {
  if (holds) return;
  fprintf(stderr, "stripes_bench: %s\n", reason);
  exit(EXIT_FAILURE);
}

static void open_ends(struct stripe_ends *ends, uint32_t stripe) {
  struct net_address addresses[2];
  struct error_text reason;
  for (int rank = 0; rank < 2; rank++) {
    struct network_options options = {.rank = rank,
                                      .ranks = 2,
                                      .kind = NETWORK_UDP,
                                      .interfaces = "lo",
                                      .one_machine = true,
                                      .stripe = stripe};
    ends->networks[rank] = network_open(&options, &addresses[rank], &reason);
    require(ends->networks[rank], reason.text);
  }
  for (int rank = 0; rank < 2; rank++) {
    require(network_join(ends->networks[rank], &(struct secret){{7}}, addresses, &reason),
            reason.text);
    ends->groups[rank] =
        net_open_group(ends->networks[rank], 0, (struct link_capacity){MESSAGE_BYTES, MESSAGES});
    require(ends->groups[rank], "a link group cannot be opened");
    ends->links[rank] = net_open_link(ends->groups[rank], !rank, 0, CHANNEL_COLLECTIVE);
    require(ends->links[rank], "a link cannot be opened");
  }
}

/* Returns the bytes that this end has received. */
static uint64_t drive_end(struct stripe_ends *ends, int rank) {
  static const char payload[MESSAGE_BYTES];
  struct link *link = ends->links[rank];
  if (link_reserve(link, sizeof payload))
    link->no_copy->send_no_copy(link, &(struct link_header){{0}}, payload, sizeof payload);
  ends->groups[rank]->ops->flush(ends->groups[rank]);
  net_poll(ends->networks[rank]);
  uint64_t bytes = 0;
  for (struct link_message message; link_peek(link, &message); link_release(link))
    bytes += message.bytes;
  return bytes;
}

static void *drive(void *argument) {
  struct stripe_ends *ends = argument;
  uint64_t start_ns = clock_now_ns(), now_ns = start_ns, bytes = 0;
  for (; now_ns < start_ns + ROUND_NS; now_ns = clock_now_ns())
    for (int rank = 0; rank < 2; rank++) bytes += drive_end(ends, rank);
  ends->bytes_per_ns = (double)bytes / (double)(now_ns - start_ns);
  return NULL;
}

static double measure(struct stripe_ends *stripes, int threads) {
  for (int i = 0; i < threads; i++)
    require(pthread_create(&stripes[i].thread, NULL, drive, &stripes[i]) == 0,
            "a thread cannot start");
  double bytes_per_ns = 0;
  for (int i = 0; i < threads; i++) {
    pthread_join(stripes[i].thread, NULL);
    bytes_per_ns += stripes[i].bytes_per_ns;
  }
  return bytes_per_ns;
}

int main(void) {
  struct stripe_ends stripes[MOST_STRIPES];
  double best[MOST_STRIPES + 1] = {0};
  long cores = sysconf(_SC_NPROCESSORS_ONLN);
  for (int i = 0; i < MOST_STRIPES; i++) open_ends(&stripes[i], i);
  for (int round = 0; round < ROUNDS; round++) {
    for (int threads = 1; threads <= MOST_STRIPES && threads <= cores; threads *= 2) {
      double bytes_per_ns = measure(stripes, threads);
      if (bytes_per_ns > best[threads]) best[threads] = bytes_per_ns;
    }
  }
  for (int threads = 1; threads <= MOST_STRIPES && threads <= cores; threads *= 2)
    printf("%d stripes: %5.1f Gb/s, %.2f times one stripe (best of %d rounds)\n", threads,
           8 * best[threads], best[threads] / best[1], ROUNDS);
  for (int i = 0; i < MOST_STRIPES; i++)
    for (int rank = 0; rank < 2; rank++) net_close(stripes[i].networks[rank]);
  return EXIT_SUCCESS;
}
