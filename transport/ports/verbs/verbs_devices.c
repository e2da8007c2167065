#include "transport/ports/verbs/verbs_devices.h"

#include <errno.h>
#include <ifaddrs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "transport/ports/verbs/verbs_library.h"

enum {
  MAX_ADDRESSES = 32,   /* of one interface */
  GID_PREFIX_BITS = 64, /* InfiniBand's subnet prefix, and that of link-local addresses */
  IPV4_PREFIX_BITS = 96,
};

/* Later values are preferred. GID_OWN is added for an address of this network namespace: a
 * container may also see the GIDs of its host and of other containers, and cannot send from
 * those. */
enum gid_score {
  GID_MISSING,
  GID_ROCE_V1,
  GID_LINK_LOCAL,
  GID_IPV6,
  GID_IPV4,
  GID_MATCHES_ROUTE,
  GID_OWN
};

static struct in6_addr gid_of(const struct ibv_gid_entry *entry) {
  struct in6_addr gid;
  memcpy(&gid, entry->gid.raw, sizeof gid);
  return gid;
}

static bool gid_is(const struct in6_addr *gid, const union address *address) {
  if (address->any.sa_family == AF_INET6) return IN6_ARE_ADDR_EQUAL(gid, &address->v6.sin6_addr);
  return address->any.sa_family == AF_INET && IN6_IS_ADDR_V4MAPPED(gid) &&
         gid->s6_addr32[3] == address->v4.sin_addr.s_addr;
}

static enum gid_score score_of_kind(const struct ibv_gid_entry *entry, const union address *route) {
  struct in6_addr gid = gid_of(entry);
  if (entry->gid_type == IBV_GID_TYPE_ROCE_V1) return GID_ROCE_V1;
  if (IN6_IS_ADDR_LINKLOCAL(&gid)) return GID_LINK_LOCAL;
  if (gid_is(&gid, route)) return GID_MATCHES_ROUTE;
  return IN6_IS_ADDR_V4MAPPED(&gid) ? GID_IPV4 : GID_IPV6;
}

static bool is_own(const struct ibv_gid_entry *entry, const struct ifaddrs *own) {
  struct in6_addr gid = gid_of(entry);
  while (own && !(own->ifa_addr && gid_is(&gid, (const union address *)own->ifa_addr)))
    own = own->ifa_next;
  return own != NULL;
}

/* Finds the GID at index `only`, or the best of all GIDs if `only` is negative. */
static bool find_gid(struct ibv_context *context, uint8_t port_number, int table_size, int only,
                     const union address *route, struct ibv_gid_entry *best) {
  struct ifaddrs *own;
  if (getifaddrs(&own) != 0) own = NULL;
  int best_score = GID_MISSING;
  for (int index = 0; index < table_size && index < VERBS_MAX_GIDS; index++) {
    struct ibv_gid_entry entry;
    if (only >= 0 && index != only) continue;
    if (ibv.query_gid_ex(context, port_number, index, &entry, 0, sizeof entry)) continue;
    int score = (int)score_of_kind(&entry, route) + (is_own(&entry, own) ? GID_OWN : 0);
    if (score <= best_score) continue;
    best_score = score;
    *best = entry;
  }
  if (own) freeifaddrs(own);
  return best_score != GID_MISSING;
}

static uint8_t prefix_bits_of(const struct in6_addr *gid, const char *interface) {
  struct interface list[MAX_ADDRESSES];
  struct error_text ignored;
  int count = *interface ? interfaces_list(interface, list, MAX_ADDRESSES, &ignored) : 0;
  for (int i = 0; i < count; i++)
    if (gid_is(gid, &list[i].address))
      return list[i].prefix_bits + (IN6_IS_ADDR_V4MAPPED(gid) ? IPV4_PREFIX_BITS : 0);
  return GID_PREFIX_BITS;
}

static bool choose_gid(struct verbs_rail *rail, struct ibv_context *context, int table_size,
                       const struct verbs_options *options) {
  struct error_text *summary = &rail->about.summary;
  const char *name = rail->about.name;
  struct ibv_gid_entry entry = {0};
  if (!find_gid(context, rail->port_number, table_size, -1, &options->route, &entry))
    return error_text_set(summary, "%s has no GID: give its network interface an IP address", name);
  if (!find_gid(context, rail->port_number, table_size, options->gid_index, &options->route,
                &entry))
    return error_text_set(summary,
                          "%s has no GID at index %d: unset MCCL_IB_GID_INDEX, or set it to %u",
                          name, options->gid_index, entry.gid_index);

  char interface[IF_NAMESIZE] = "";
  if (entry.ndev_ifindex) if_indextoname(entry.ndev_ifindex, interface);
  rail->gid_index = entry.gid_index;
  rail->address.gid = gid_of(&entry);
  rail->address.gid_type = entry.gid_type;
  rail->address.prefix_bits = prefix_bits_of(&rail->address.gid, interface);
  error_text_set(summary, "%s (index %u)%s%s, MTU %u", verbs_address_format(&rail->address).text,
                 entry.gid_index, *interface ? " on " : "", interface, rail->address.mtu);
  return true;
}

static bool examine_port(struct verbs_rail *rail, struct ibv_context *context,
                         const struct verbs_options *options) {
  struct error_text *summary = &rail->about.summary;
  const char *name = rail->about.name;
  if (rail->device->transport_type != IBV_TRANSPORT_IB)
    return error_text_set(summary, "%s is neither RoCE nor InfiniBand: use MCCL_TRANSPORT=udp",
                          name);
  struct ibv_port_attr port = {0};
  if (ibv.query_port(context, rail->port_number, (struct _compat_ibv_port_attr *)&port))
    return error_text_set(summary, "%s does not answer queries: see the kernel's log", name);
  if (port.state != IBV_PORT_ACTIVE)
    return error_text_set(summary, "%s is down: check its cable, and %s", name,
                          port.link_layer == IBV_LINK_LAYER_ETHERNET
                              ? "bring up the network interface that `rdma link` shows for it"
                              : "that a subnet manager is running");
  rail->address.lid = port.lid;
  rail->address.needs_grh = (port.flags & IBV_QPF_GRH_REQUIRED) != 0;
  rail->address.mtu = 128 << port.active_mtu;
  if (rail->address.mtu < PORT_MIN_DATAGRAM_BYTES)
    return error_text_set(
        summary,
        "%s has an MTU of %u, and %d is needed: raise its network interface's MTU to "
        "1500 or more",
        name, rail->address.mtu, PORT_MIN_DATAGRAM_BYTES);
  return choose_gid(rail, context, port.gid_tbl_len, options);
}

static void examine_device(struct verbs_rails *rails, struct ibv_device *device,
                           const struct verbs_options *options) {
  struct ibv_device_attr attributes = {.phys_port_cnt = 1};
  struct error_text action, failure;
  error_text_set(&action, "open %s through /dev/infiniband/%s", device->name, device->dev_name);
  struct ibv_context *context = ibv.open_device(device);
  if (context)
    ibv.query_device(context, &attributes);
  else
    error_text_from_errno(&failure, action.text);

  for (int port = 1; port <= attributes.phys_port_cnt && rails->count < VERBS_MAX_DEVICES; port++) {
    struct verbs_rail *rail = &rails->rail[rails->count++];
    rail->device = device;
    rail->port_number = port;
    snprintf(rail->about.name, sizeof rail->about.name, "%.59s:%u", device->name,
             rail->port_number);
    rail->about.selected = interfaces_filter_takes_port(options->devices, device->name, port);
    rail->traffic_class = MAX(options->policy.traffic_class, 0);
    rail->service_level = MAX(options->policy.service_level, 0);
    if (context)
      rail->about.usable = examine_port(rail, context, options);
    else
      rail->about.summary = failure;
  }
  if (context) ibv.close_device(context);
}

static int compare_names(const void *a, const void *b) {
  return strverscmp(((const struct verbs_rail *)a)->about.name,
                    ((const struct verbs_rail *)b)->about.name);
}

struct verbs_rails *verbs_find_rails(const struct verbs_options *options,
                                     struct error_text *reason) {
  if (!verbs_library_load(reason)) return NULL;
  struct verbs_rails *rails = calloc(1, sizeof *rails);
  if (rails) rails->devices = ibv.get_device_list(NULL);
  if (!rails || (!rails->devices && errno != ENOSYS)) {
    error_text_from_errno(reason, "list the RDMA devices");
    verbs_free_rails(rails);
    return NULL;
  }
  for (int i = 0; rails->devices && rails->devices[i]; i++)
    examine_device(rails, rails->devices[i], options);
  /* Sorting makes rails pair up in the same way on identical hosts. */
  qsort(rails->rail, rails->count, sizeof *rails->rail, compare_names);
  if (rails->count) return rails;

  error_text_set(reason, "this host has no RDMA device: load its adapter's driver and install "
                         "ibverbs-providers, pass /dev/infiniband into the container, or add a "
                         "soft-RoCE device with `rdma link add rxe0 type rxe netdev INTERFACE`");
  verbs_free_rails(rails);
  return NULL;
}

void verbs_free_rails(struct verbs_rails *rails) {
  if (rails && rails->devices) ibv.free_device_list(rails->devices);
  free(rails);
}

int verbs_list(const struct verbs_options *options, struct verbs_device *list,
               struct error_text *reason) {
  struct verbs_rails *rails = verbs_find_rails(options, reason);
  int count = rails ? rails->count : 0;
  for (int i = 0; i < count; i++) list[i] = rails->rail[i].about;
  verbs_free_rails(rails);
  return count;
}
