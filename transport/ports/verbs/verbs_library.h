/* libibverbs, loaded on first use so that hosts without it run the same build. Posting, polling and
 * arming are inline in its header, and need no entry here. */
#ifndef TRANSPORT_PORTS_VERBS_VERBS_LIBRARY_H
#define TRANSPORT_PORTS_VERBS_VERBS_LIBRARY_H

#include <infiniband/verbs.h>

#include "transport/os/error_text.h"

/* X(member, symbol) */
#define VERBS_FUNCTIONS(X)                                                                         \
  X(ack_async_event, ibv_ack_async_event)                                                          \
  X(ack_cq_events, ibv_ack_cq_events)                                                              \
  X(alloc_pd, ibv_alloc_pd)                                                                        \
  X(close_device, ibv_close_device)                                                                \
  X(create_ah, ibv_create_ah)                                                                      \
  X(create_comp_channel, ibv_create_comp_channel)                                                  \
  X(create_cq, ibv_create_cq)                                                                      \
  X(create_qp, ibv_create_qp)                                                                      \
  X(dealloc_pd, ibv_dealloc_pd)                                                                    \
  X(dereg_mr, ibv_dereg_mr)                                                                        \
  X(destroy_ah, ibv_destroy_ah)                                                                    \
  X(destroy_comp_channel, ibv_destroy_comp_channel)                                                \
  X(destroy_cq, ibv_destroy_cq)                                                                    \
  X(destroy_qp, ibv_destroy_qp)                                                                    \
  X(fork_init, ibv_fork_init)                                                                      \
  X(free_device_list, ibv_free_device_list)                                                        \
  X(get_async_event, ibv_get_async_event)                                                          \
  X(get_cq_event, ibv_get_cq_event)                                                                \
  X(get_device_list, ibv_get_device_list)                                                          \
  X(is_fork_initialized, ibv_is_fork_initialized)                                                  \
  X(modify_qp, ibv_modify_qp)                                                                      \
  X(open_device, ibv_open_device)                                                                  \
  X(query_device, ibv_query_device)                                                                \
  X(query_gid_ex, _ibv_query_gid_ex)                                                               \
  X(query_port, ibv_query_port)                                                                    \
  X(reg_mr, ibv_reg_mr)

struct verbs_library {
#define VERBS_MEMBER(member, symbol) __typeof__(symbol) *(member);
  VERBS_FUNCTIONS(VERBS_MEMBER)
#undef VERBS_MEMBER
};

/* Valid once verbs_library_load has succeeded. */
extern struct verbs_library ibv;

/* Any thread may call, any number of times. */
bool verbs_library_load(struct error_text *reason);

#endif
