/* Start-up: every rank connects to a rendezvous server over TLS, and the ranks exchange through it
 * what they need to make links.
 *
 * One thread uses a bootstrap. Its calls block until the deadline at most, and raise an error that
 * names the ranks at fault. When one rank fails or dies, the others fail promptly with its
 * cause. */
#ifndef MCCL_BOOTSTRAP_BOOTSTRAP_H
#define MCCL_BOOTSTRAP_BOOTSTRAP_H

#include <mccl.h>

#include "crypto/keys.h"
#include "mccl/base/settings.h"
#include "mccl/oob/messages.h"

/* Called about every 50 ms while a call waits, and less often in a large job. If it raises an
 * error, the wait ends with that error. */
struct waiting_hook {
  mcclResult_t (*check)(void *context); /* may be NULL */
  void *context;
};

#define WAITING_HOOK_INTERVAL_NS UINT64_C(50000000)

/* How long a waiting rank sleeps between two looks: `usual_ns` in a small job, and up to 250 ms in
 * a large one. Otherwise the waiting ranks could take all cores from those that work. */
uint64_t bootstrap_pause_ns(int ranks, uint64_t usual_ns);

struct bootstrap_options {
  const mcclUniqueId *id; /* NULL: use the launcher's variables */
  int rank, ranks;        /* read only with an id, and then in range */
  enum role role;
  /* A vote will tell all ranks of a failure, so the server need not wait for late ones. */
  bool is_voted_on;
  const struct settings *settings;
  uint64_t timeout_ns;
  struct waiting_hook waiting;
};

struct bootstrap;

/* What a rank knows once it has joined. */
struct membership {
  int rank, ranks;
  struct secret secret; /* fresh, and the same on all ranks */
  union address route;  /* the local address that reached another host; AF_UNSPEC if none did */
  bool one_machine;     /* all ranks share a network namespace; the same on all ranks */
  int server_rank;      /* one in the rendezvous server's process, or else 0 */
  /* The server's address as this rank dialled it, and as its own host knows it. They differ if a
   * NAT forwards the port. Either may be AF_UNSPEC. */
  union address server_dialled, server_address;
  uint64_t round_trip_ns; /* to the server or to this rank's relay; 0 if it is not known */
};

struct id_options {
  const struct settings *settings;
  bool one_machine; /* the server can be reached only from this network namespace */
  /* NULL, or that of a parent communicator's membership, which the ranks then try first. */
  const union address *route;
  uint64_t timeout_ns;
  int old_ranks; /* the size of the communicator that is to grow; 0 if the id is not for a grow */
};

/* Starts a rendezvous server in this process, which ends by itself after one rendezvous or the
 * timeout. `server`, unless it is NULL, gets the endpoint that identifies that server. */
mcclResult_t bootstrap_make_id(mcclUniqueId *id, const struct id_options *options,
                               struct endpoint *server);

/* Stops that server at once, if it is in this process and still runs. It keeps this thread's error
 * message, even for an id that was never made. */
void bootstrap_cancel_id(const mcclUniqueId *id);

/* Returns once all ranks are there, and agree on their number, the version, MCCL_TRANSPORT,
 * MCCL_ALGO and MCCL_TILE_BYTES. */
mcclResult_t bootstrap_join(const struct bootstrap_options *options, struct bootstrap **bootstrap,
                            struct membership *membership);

/* `all` gets `bytes`, at most 1,024, from each rank in rank order. With 0 it is a barrier. */
mcclResult_t bootstrap_all_gather(struct bootstrap *bootstrap, const void *mine, void *all,
                                  size_t bytes);

/* For a rank that waits for something else: listens for `span_ns`, which may be 0, and raises the
 * error of another rank or of the hook if there is one. */
mcclResult_t bootstrap_poll(struct bootstrap *bootstrap, uint64_t span_ns);
/* The same without waiting, and only if other ranks' messages pass through this one. */
mcclResult_t bootstrap_relay(struct bootstrap *bootstrap);
uint64_t bootstrap_timeout_ns(const struct bootstrap *bootstrap);

/* Frees the bootstrap. Unless `outcome` is mcclSuccess, the other ranks get it, with this thread's
 * error message. In the server's process, success waits until all ranks have their last reply. */
void bootstrap_leave(struct bootstrap *bootstrap, mcclResult_t outcome);

#endif
