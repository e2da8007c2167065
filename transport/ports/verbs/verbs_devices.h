/* Finding the devices' ports, and the GID and MTU to use on each. Any thread may call. */
#ifndef TRANSPORT_PORTS_VERBS_VERBS_DEVICES_H
#define TRANSPORT_PORTS_VERBS_VERBS_DEVICES_H

#include "transport/ports/verbs/verbs.h"
#include "transport/ports/verbs/verbs_address.h"

enum { VERBS_MAX_GIDS = 256 }; /* an address handle has one byte for the index */

/* The fields other than `about` are valid only if `about.usable` is set. */
struct verbs_rail {
  struct verbs_device about;
  struct ibv_device *device;
  uint8_t port_number;
  uint8_t gid_index;
  uint8_t traffic_class, service_level;
  struct verbs_address address; /* without a queue pair */
};

struct verbs_rails {
  struct ibv_device **devices;
  int count;
  struct verbs_rail rail[VERBS_MAX_DEVICES];
};

/* Returns NULL and sets `reason` if there is no device at all. The caller frees the result. */
struct verbs_rails *verbs_find_rails(const struct verbs_options *options,
                                     struct error_text *reason);
/* Devices that have been opened stay valid after this. */
void verbs_free_rails(struct verbs_rails *rails);

#endif
