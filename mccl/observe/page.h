/* A rank's status page, which it writes with plain stores, and which `mccl smi` reads from a page
 * file through /proc. It is all the record that is kept, and it goes when the process does.
 *
 * A reader takes no lock, so a figure may be a moment out of step with another. */
#ifndef MCCL_OBSERVE_PAGE_H
#define MCCL_OBSERVE_PAGE_H

#include <mccl_status.h>

#include "mccl/base/error.h"
#include "mccl/plan/signature.h"
#include "transport/net/network_paths.h"

enum { RECORDED_CALLS = 16 };

enum call_kind { CALL_COLLECTIVE, CALL_SEND, CALL_RECEIVE };
enum call_state { CALL_RUNNING, CALL_FINISHED, CALL_FAILED };

struct call_record {
  uint32_t kind, state;
  union {
    union signature signature;
    struct {
      int32_t peer, tag;
    };
  };
};

/* How many other ranks are reached by each transport. */
struct peer_counts {
  int32_t shm, udp, tcp, verbs;
};

struct path_list {
  uint32_t count;
  int32_t peers[MCCL_STATUS_PATHS];
  struct path_report reports[MCCL_STATUS_PATHS];
};

struct page {
  uint64_t id;
  int32_t rank, ranks; /* `ranks` is 0 unless the communicator is open. */
  char name[64];
  struct peer_counts peers;
  int32_t waits_for;
  uint64_t waiting_since_ns; /* 0 unless `stalled` stands still */
  struct call_record stalled;
  struct network_counters network;
  struct path_list paths;
  char failure[ERROR_TEXT_BYTES];
  int32_t dead_rank; /* valid only with a failure; -1 if no death caused it */

  uint64_t calls, payload_bytes;
  struct call_record recent[RECORDED_CALLS]; /* call n is at n % RECORDED_CALLS */
};

/* As in "all_reduce #41 (count 8, float32, sum)" or "recv from rank 2 (tag 0)". */
struct signature_text call_record_format(const struct call_record *record);

/* Fills in all but the process's part. It trusts nothing in the page. `paths` becomes the status's
 * array, and may be NULL. */
void page_describe(const struct page *page, mcclStatus_t *status, mcclPathStatus_t *paths);

#endif
