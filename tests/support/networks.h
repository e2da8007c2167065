/* Short forms of a network's operations, for tests that drive networks themselves. */
#ifndef TESTS_SUPPORT_NETWORKS_H
#define TESTS_SUPPORT_NETWORKS_H

#include "transport/net/network_private.h"

/* Both channels get the same capacity. Returns NULL on failure. */
static inline struct link_group *net_open_group(struct network *network, uint32_t id,
                                                struct link_capacity capacity) {
  struct link_group_options options = {.id = id, .capacity = {capacity, capacity}};
  return network->transport.ops->open_group(&network->transport, &options,
                                            &(struct error_text){""});
}

/* Returns NULL on failure. */
static inline struct link *net_open_link(struct link_group *group, int process, uint32_t group_id,
                                         enum link_channel channel) {
  return group->ops->open_link(group, (struct link_peer){.process = process, .group_id = group_id},
                               channel, &(struct error_text){""});
}

static inline bool net_poll(struct network *network) {
  return network->transport.ops->poll(&network->transport);
}

static inline bool net_is_settled(const struct network *network) {
  return network->transport.ops->is_settled(&network->transport);
}

static inline int net_prepare_sleep(struct network *network,
                                    struct pollfd fds[TRANSPORT_MAX_DESCRIPTORS],
                                    uint64_t *deadline_ns) {
  return network->transport.ops->prepare_sleep(&network->transport, fds, deadline_ns);
}

static inline bool net_reaches(struct network *network, int process, struct error_text *reason) {
  return network->transport.ops->reaches(&network->transport, process, reason);
}

static inline const char *net_kind_name(const struct network *network, int process) {
  return network->transport.ops->kind_name(&network->transport, process);
}

/* Resets the groups that are still open, and closes the network. */
static inline void net_close(struct network *network) {
  for (struct stream_group *group; (group = stream_index_any(&network->endpoint.groups));)
    group->handle.ops->close_group(&group->handle, true);
  network->transport.ops->close(&network->transport);
}

#endif
