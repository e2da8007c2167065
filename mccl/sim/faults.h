/* What goes wrong on the wire, and when. */
#ifndef MCCL_SIM_FAULTS_H
#define MCCL_SIM_FAULTS_H

#include "mccl/sim/wire.h"

/* Each kind's comment gives the meaning of `amount`. */
enum fault_kind {
  FAULT_LOSS,            /* the longest burst, in datagrams */
  FAULT_DUPLICATION,     /* the most nanoseconds by which the copy is late */
  FAULT_REORDERING,      /* the most nanoseconds by which a datagram is late */
  FAULT_CORRUPTION,      /* none: a bit flips, or the end is cut off */
  FAULT_DELAY,           /* nanoseconds */
  FAULT_CUT,             /* none: one way only */
  FAULT_DEAD_PATH,       /* none: both ways */
  FAULT_NARROWING,       /* the largest datagram that passes */
  FAULT_MARKING,         /* none: ECN without a queue */
  FAULT_REPLAY,          /* none: an old datagram, of this job or the earlier one, comes again */
  FAULT_STRAYING,        /* none: a copy goes to some other rank, its sender included */
  FAULT_PAUSE,           /* none: the host `from` does not run */
  FAULT_JITTER,          /* the most nanoseconds by which a datagram is late, without reordering */
  FAULT_POLICING,        /* the Mb/s that pass; more is dropped at once, with no queue */
  FAULT_NO_ECN,          /* none: datagrams that are ECN-capable are dropped */
  FAULT_NO_SEGMENTATION, /* none: batches that were left to the kernel to segment are dropped */
  FAULT_KINDS
};

enum { ANY = -1, MOST_FAULTS = 16, RECORDING_DATAGRAMS = 512 };

struct fault {
  enum fault_kind kind;
  uint64_t start_ns, end_ns;
  int from, to, rail, flow; /* hosts, and so on; each may be ANY */
  int permille;             /* of the datagrams that it meets */
  uint64_t amount;
};

/* A sample of the datagrams of a job. */
struct recording {
  struct datagram *datagrams[RECORDING_DATAGRAMS];
  unsigned ports[RECORDING_DATAGRAMS]; /* that they went to, by number, which outlives the job */
  uint64_t seen;
};

/* When zeroed, this describes a network without faults. */
struct faults {
  uint64_t random;
  uint64_t loss; /* out of 2^64 datagrams, all the time and on every path */
  int count;
  struct fault list[MOST_FAULTS];
  uint64_t burst_left[MOST_FAULTS];
  uint64_t bucket_full_ns[MOST_FAULTS]; /* when a policer has all its tokens again */
  struct recording *recording;          /* where to record this job; needed for FAULT_REPLAY */
  const struct recording *earlier;      /* of a job that had the same ports; likewise */
  uint64_t hits[FAULT_KINDS];           /* how often each kind has applied */
};

const char *fault_name(enum fault_kind kind);

/* Takes ownership of the datagram, and applies the faults. Passes it to `next` unless it is
 * dropped, and also any copies that the faults make. */
void faults_forward(struct faults *faults, struct datagram *datagram, event_fn next);

/* Returns when the host may next run, which is `now_ns` unless it is paused. */
uint64_t faults_resume_ns(struct faults *faults, int host, uint64_t now_ns);

/* Returns when the last fault ends, ignoring permanent ones. */
uint64_t faults_healed_ns(const struct faults *faults);

void recording_free(struct recording *recording);

#endif
