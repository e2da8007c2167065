/* Ports on RDMA devices: one unreliable-datagram queue pair each. Any thread may call. */
#ifndef TRANSPORT_PORTS_VERBS_VERBS_H
#define TRANSPORT_PORTS_VERBS_VERBS_H

#include "transport/os/error_text.h"
#include "transport/os/interfaces.h"
#include "transport/ports/port.h"

enum { VERBS_MAX_DEVICES = 64 };

/* MCCL_IB_DISABLE, MCCL_IB_TC and MCCL_IB_SL. A negative class or level stands for 0. */
struct verbs_policy {
  int disabled;
  int traffic_class, service_level;
};

struct verbs_options {
  const char *devices; /* MCCL_IB_HCA */
  int gid_index;       /* -1 to choose automatically */
  union address route; /* preferred among a device's GIDs; may be AF_UNSPEC */
  struct verbs_policy policy;
};

/* One port of one device. */
struct verbs_device {
  char name[64]; /* "mlx5_0:1" */
  bool selected; /* by MCCL_IB_HCA */
  bool usable;
  /* This describes the GID and MTU if the device is usable, and otherwise the cause and the fix. */
  struct error_text summary;
};

/* Lists up to VERBS_MAX_DEVICES, usable or not. Returns how many, or returns 0 and sets
 * `reason`. */
int verbs_list(const struct verbs_options *options, struct verbs_device *list,
               struct error_text *reason);

/* Opens a port on each selected device that works, up to `capacity`. Returns how many, or returns 0
 * and sets `reason`. In a forked child, closing a port leaves the parent's queues alone. */
int verbs_open(const struct verbs_options *options, struct port **ports, int capacity,
               struct error_text *reason);

#endif
