/* Ports on RDMA devices: one unreliable-datagram queue pair each. Any thread may call. */
#ifndef TRANSPORT_PORTS_VERBS_VERBS_H
#define TRANSPORT_PORTS_VERBS_VERBS_H

#include "transport/os/error_text.h"
#include "transport/os/interfaces.h"
#include "transport/ports/port.h"

enum { VERBS_MAX_DEVICES = 64 };

struct verbs_options {
  const char *devices; /* MCCL_IB_HCA */
  int gid_index;       /* -1: find it */
  union address route; /* preferred among a device's GIDs; may be AF_UNSPEC */
};

/* One port of one device. */
struct verbs_device {
  char name[64]; /* "mlx5_0:1" */
  bool selected; /* by MCCL_IB_HCA */
  bool usable;
  struct error_text summary; /* what would be used if it is usable; else the cause and the mend */
};

/* Lists up to VERBS_MAX_DEVICES, usable or not. Returns how many, or 0 with a reason. */
int verbs_list(const struct verbs_options *options, struct verbs_device *list,
               struct error_text *reason);

/* Opens a port on each selected device that works, up to `capacity`. Returns how many, or 0 with a
 * reason. In a forked child, closing a port leaves the parent's queues alone. */
int verbs_open(const struct verbs_options *options, struct port **ports, int capacity,
               struct error_text *reason);

#endif
