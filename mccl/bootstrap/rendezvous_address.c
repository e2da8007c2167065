#include "mccl/bootstrap/rendezvous_address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "mccl/base/error.h"
#include "mccl/bootstrap/key_file.h"
#include "transport/os/fork_guard.h"

static mcclResult_t openssl_failed(void) {
  return error_raise(mcclSystemError, "OpenSSL cannot make a key: check its configuration");
}

static bool derive_name(struct endpoint *endpoint, const void *material, size_t size) {
  struct secret base;
  bool derived = keys_extract(&base, NULL, material, size) &&
                 keys_expand(endpoint->name, ENDPOINT_NAME_BYTES, &base, "meeting name", NULL, 0);
  keys_wipe(&base, sizeof base);
  return derived;
}

/* The socket's name does not depend on the key file, so that a rank with the wrong key still
 * connects, and is told so. With neither a `secret` nor a key file, only SO_PEERCRED keeps other
 * users out. */
static mcclResult_t derive(struct rendezvous_address *rendezvous, const void *name,
                           size_t name_size, const struct secret *secret,
                           const struct settings *settings) {
  struct secret from_file = {0};
  mcclResult_t result = mcclSuccess;
  if (settings->key_file[0]) result = key_file_read(&from_file, settings->key_file);
  fork_guard_hold();
  if (result == mcclSuccess &&
      !(derive_name(&rendezvous->endpoint, name, name_size) &&
        keys_extract(&rendezvous->key, secret, from_file.bytes, SECRET_BYTES)))
    result = openssl_failed();
  fork_guard_release();
  keys_wipe(&from_file, sizeof from_file);
  return result;
}

mcclResult_t rendezvous_address_from_id(struct rendezvous_address *rendezvous,
                                        const struct unique_id *id,
                                        const struct settings *settings) {
  *rendezvous = (struct rendezvous_address){.endpoint = id->endpoint,
                                            .everywhere = !settings->socket_ifname[0],
                                            .ports = endpoint_spare_ports(settings->ports)};
  return derive(rendezvous, id->secret.bytes, SECRET_BYTES, &id->secret, settings);
}

static mcclResult_t draw_secret(struct secret *secret) {
  fork_guard_hold();
  bool drawn = keys_random(secret, sizeof *secret);
  fork_guard_release();
  return drawn ? mcclSuccess : openssl_failed();
}

mcclResult_t rendezvous_address_new(struct rendezvous_address *rendezvous, struct unique_id *id,
                                    const struct settings *settings, bool one_machine,
                                    const union address *route) {
  memset(id, 0, sizeof *id);
  mcclResult_t result = draw_secret(&id->secret);
  if (result == mcclSuccess && !one_machine)
    result = endpoint_add_interfaces(&id->endpoint, settings->socket_ifname, route);
  return result == mcclSuccess ? rendezvous_address_from_id(rendezvous, id, settings) : result;
}

static mcclResult_t resolve(struct endpoint *endpoint, const char *host) {
  struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *list;
  int code = getaddrinfo(host, NULL, &hints, &list);
  if (code == EAI_SYSTEM) return error_from_errno("resolve MASTER_ADDR");
  if (code != 0)
    return error_raise(mcclInvalidArgument,
                       "cannot resolve MASTER_ADDR=%s: %s; set it to the name or address of rank "
                       "0's host, without a port",
                       host, gai_strerror(code));
  for (const struct addrinfo *entry = list; entry; entry = entry->ai_next) {
    union address address;
    if (entry->ai_addrlen > sizeof address) continue;
    memset(&address, 0, sizeof address);
    memcpy(&address, entry->ai_addr, entry->ai_addrlen);
    endpoint_add(endpoint, &address);
  }
  freeaddrinfo(list);
  return mcclSuccess;
}

static bool is_all_loopback(const struct endpoint *endpoint) {
  for (int i = 0; i < endpoint->count; i++)
    if (!address_is_loopback(&endpoint->addresses[i])) return false;
  return true;
}

static bool names_loopback(const char *host) {
  union address address = {.v4.sin_family = AF_INET};
  if (inet_pton(AF_INET, host, &address.v4.sin_addr) == 1) return address_is_loopback(&address);
  address.v6 = (struct sockaddr_in6){.sin6_family = AF_INET6};
  if (inet_pton(AF_INET6, host, &address.v6.sin6_addr) == 1) return address_is_loopback(&address);
  return strcasecmp(host, "localhost") == 0;
}

static mcclResult_t use_local_socket(struct rendezvous_address *rendezvous,
                                     const struct launch *launch, const struct settings *settings) {
  rendezvous->endpoint.count = 0;
  /* Two launchers on one host can make one job, and share only the port. */
  bool named = launch->placement == RANKS_ALL_LOCAL || launch->master_port == 0;
  const char *job = named ? launch->job : "";
  int process = launch->ranks == 1 ? gettid() : launch->master_port || *job ? 0 : getppid();
  char name[LAUNCHER_TEXT_BYTES + 64];
  snprintf(name, sizeof name, "user %u port %d process %d job %s", geteuid(), launch->master_port,
           process, job);
  return derive(rendezvous, name, strlen(name), NULL, settings);
}

/* MASTER_ADDR is often on another network than MCCL_SOCKET_IFNAME, so rank 0 listens on both. If it
 * cannot tell which of its addresses the others know by that name, it listens on all. */
static mcclResult_t choose_listen_addresses(struct rendezvous_address *rendezvous,
                                            const struct settings *settings) {
  struct endpoint own = rendezvous->endpoint;
  endpoint_keep(&own, true);
  rendezvous->everywhere = !settings->socket_ifname[0] || is_all_loopback(&own);
  if (rendezvous->everywhere) return mcclSuccess;
  rendezvous->endpoint = own;
  return endpoint_add_interfaces(&rendezvous->endpoint, settings->socket_ifname, NULL);
}

static mcclResult_t use_master_address(struct rendezvous_address *rendezvous,
                                       const struct launch *launch,
                                       const struct settings *settings) {
  if (!settings->key_file[0])
    return error_raise(mcclInvalidUsage,
                       "a job that may span hosts (MASTER_ADDR=%s) needs a key: run `mccl keygen "
                       "FILE`, copy the file to every host, and set MCCL_KEY_FILE to its path",
                       launch->master_address);
  if (!settings->ports.low && (launch->master_port == 0 || launch->master_port == UINT16_MAX))
    return error_raise(mcclInvalidUsage,
                       "the rendezvous uses the port after MASTER_PORT: set it to a "
                       "number from 1 to 65534, or set MCCL_PORT_RANGE");
  uint16_t port = settings->ports.low ? settings->ports.low : (uint16_t)(launch->master_port + 1);
  rendezvous->endpoint.port = port;

  char name[LAUNCHER_TEXT_BYTES + 64];
  snprintf(name, sizeof name, "user %u port %u at %s", geteuid(), port, launch->master_address);
  mcclResult_t result = derive(rendezvous, name, strlen(name), NULL, settings);
  if (result != mcclSuccess) return result;
  return launch->rank == 0 ? choose_listen_addresses(rendezvous, settings) : mcclSuccess;
}

mcclResult_t rendezvous_address_from_launch(struct rendezvous_address *rendezvous,
                                            const struct launch *launch,
                                            const struct settings *settings) {
  *rendezvous = (struct rendezvous_address){.recurring = true};
  const char *master = launch->master_address;
  if (launch->placement == RANKS_ALL_LOCAL || names_loopback(master))
    return use_local_socket(rendezvous, launch, settings);
  if (!*master)
    return error_raise(
        mcclInvalidUsage,
        "MASTER_ADDR is not set, and the launcher does not say that all %d ranks are "
        "on this host: set MASTER_ADDR to rank 0's host, and MASTER_PORT",
        launch->ranks);
  mcclResult_t result = resolve(&rendezvous->endpoint, master);
  if (result != mcclSuccess) return result;
  /* A host's own name often resolves to 127.0.1.1 there, and to a real address elsewhere. */
  if (is_all_loopback(&rendezvous->endpoint) && launch->placement != RANKS_SPREAD &&
      !settings->key_file[0])
    return use_local_socket(rendezvous, launch, settings);
  return use_master_address(rendezvous, launch, settings);
}
