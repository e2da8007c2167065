#include "mccl/bootstrap/rendezvous_address.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "mccl/base/error.h"
#include "mccl/bootstrap/key_file.h"
#include "mccl/bootstrap/launcher_process.h"
#include "mccl/oob/system_calls.h"
#include "transport/os/fork_guard.h"

/* Enough for any of the texts that are hashed here. */
enum { DESCRIPTION_BYTES = 2 * LAUNCHER_IDS_BYTES + 1024 };

static const char srun_advice[] =
    "Slurm has allocated several tasks, but srun did not start this process: run `srun PROGRAM`, "
    "or `mccl run -n N PROGRAM` for this host alone";

/* Everything here that uses OpenSSL does so between these two calls. */
static mcclResult_t begin_openssl(void) {
  fork_guard_hold();
  if (fork_guard_is_exiting()) return error_raise(mcclSystemError, "the process is exiting");
  const char *fault = handshake_self_test();
  if (!fault) return mcclSuccess;
  if (system_calls_check() != mcclSuccess) return mcclSystemError;
  return error_raise(mcclSystemError,
                     "OpenSSL cannot make a TLS 1.3 handshake with a pre-shared key (%s): check "
                     "openssl.cnf, or name another file in OPENSSL_CONF",
                     fault);
}

static mcclResult_t end_openssl(mcclResult_t result, bool succeeded) {
  fork_guard_release();
  if (result != mcclSuccess || succeeded) return result;
  return error_raise(mcclSystemError, "OpenSSL cannot make a key: check its configuration");
}

static mcclResult_t digest(uint8_t out[ENDPOINT_NAME_BYTES], const void *material, size_t size) {
  struct secret base;
  mcclResult_t result = begin_openssl();
  bool derived = result == mcclSuccess && keys_extract(&base, NULL, material, size) &&
                 keys_expand(out, ENDPOINT_NAME_BYTES, &base, "meeting name", NULL, 0);
  keys_wipe(&base, sizeof base);
  return end_openssl(result, derived);
}

__attribute__((format(printf, 2, 3))) static mcclResult_t
digest_text(uint8_t out[ENDPOINT_NAME_BYTES], const char *format, ...) {
  char text[DESCRIPTION_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  return digest(out, text, strlen(text));
}

static mcclResult_t draw(void *bytes, size_t size) {
  mcclResult_t result = begin_openssl();
  return end_openssl(result, result == mcclSuccess && keys_random(bytes, size));
}

/* Neither the socket's name nor the job's id depends on the key, so that a rank with the wrong key
 * still connects, and is told so. With neither a `secret` nor a key file, only SO_PEERCRED keeps
 * other users out. */
static mcclResult_t derive_key(struct secret *key, const struct secret *secret,
                               const struct settings *settings) {
  struct secret from_file = {0};
  mcclResult_t result = mcclSuccess;
  if (settings->key_file[0]) result = key_file_read(&from_file, settings->key_file);
  if (result == mcclSuccess) {
    result = begin_openssl();
    result = end_openssl(result, result == mcclSuccess &&
                                     keys_extract(key, secret, from_file.bytes, SECRET_BYTES));
  }
  keys_wipe(&from_file, sizeof from_file);
  return result;
}

mcclResult_t rendezvous_address_from_id(struct rendezvous_address *rendezvous,
                                        const struct unique_id *id,
                                        const struct settings *settings) {
  *rendezvous = (struct rendezvous_address){.endpoint = id->endpoint,
                                            .host_timeout_ns = settings->host_timeout_ns,
                                            .everywhere = !settings->socket_ifname[0],
                                            .ports = endpoint_spare_ports(settings->ports)};
  /* With this setting, NCCL lets each rank make the id for itself. */
  if (getenv("MCCL_COMM_ID"))
    rendezvous->advice = "MCCL_COMM_ID has no effect, so hand one id to all ranks, or set "
                         "MASTER_ADDR and MASTER_PORT and call mcclCommInitFromEnv";
  mcclResult_t result = digest(rendezvous->endpoint.name, id->secret.bytes, SECRET_BYTES);
  /* Another server may have an old id's port by now, and must not be taken for a wrong key. */
  memcpy(rendezvous->job.bytes, rendezvous->endpoint.name, sizeof rendezvous->job);
  return result == mcclSuccess ? derive_key(&rendezvous->key, &id->secret, settings) : result;
}

/* On a host without interfaces the id has no address, which is enough for ranks on that host. */
static mcclResult_t list_addresses(struct endpoint *endpoint, const char *filter,
                                   const union address *route) {
  struct interface list[ENDPOINT_MAX_ADDRESSES + 1];
  struct error_text reason;
  if (interfaces_list("", list, 1, &reason) == 0) return mcclSuccess;
  mcclResult_t result = endpoint_add_interfaces(endpoint, filter, route);
  if (result != mcclSuccess || route) return result;

  int count = interfaces_list(filter, list, endpoint->count + 1, &reason);
  bool all_fit = count <= endpoint->count || list[endpoint->count].loopback;
  if (all_fit && !master_address_is_link_local()) return mcclSuccess;
  /* Some addresses are left out, for lack of room or because they are link-local. The one that
   * leads to MASTER_ADDR must not be. */
  union address to_master = master_address_route();
  endpoint->count = 0;
  return endpoint_add_interfaces(endpoint, filter, &to_master);
}

mcclResult_t rendezvous_address_new(struct rendezvous_address *rendezvous, struct unique_id *id,
                                    const struct settings *settings, bool one_machine,
                                    const union address *route) {
  memset(id, 0, sizeof *id);
  mcclResult_t result = draw(&id->secret, sizeof id->secret);
  if (result == mcclSuccess && !one_machine)
    result = list_addresses(&id->endpoint, settings->socket_ifname, route);
  return result == mcclSuccess ? rendezvous_address_from_id(rendezvous, id, settings) : result;
}

static bool is_all_loopback(const struct endpoint *endpoint) {
  for (int i = 0; i < endpoint->count; i++)
    if (!address_is_loopback(&endpoint->addresses[i])) return false;
  return true;
}

/* Returns false if nothing says which ports to use. */
static bool choose_ports(struct rendezvous_address *rendezvous, const struct launch *launch,
                         struct port_range ports) {
  int base = launch->master_port ? launch->master_port : launch->default_port;
  if (!ports.low && (base == 0 || base == UINT16_MAX)) return false;
  if (!ports.low) ports = (struct port_range){(uint16_t)(base + 1), UINT16_MAX};
  int available = ports.high - ports.low + 1;
  rendezvous->endpoint.port = ports.low;
  rendezvous->port_count = available < RENDEZVOUS_PORTS ? available : RENDEZVOUS_PORTS;
  return true;
}

static void listen_everywhere(struct rendezvous_address *rendezvous) {
  rendezvous->everywhere = true;
  if (rendezvous->endpoint.count == 0)
    endpoint_add(&rendezvous->endpoint, &(union address){.v4.sin_family = AF_INET});
}

/* Rank 0 may be told "localhost" while other hosts are told its real address. */
static void listen_for_other_hosts(struct rendezvous_address *rendezvous,
                                   const struct launch *launch, const struct settings *settings) {
  if (!settings->key_file[0]) {
    if (launch->placement == RANKS_SPREAD)
      rendezvous->advice =
          "MASTER_ADDR is a loopback address and MCCL_KEY_FILE is not set, so rank "
          "0 admits only ranks on its own host";
    return;
  }
  if (!choose_ports(rendezvous, launch, settings->ports)) return;
  rendezvous->tcp_is_optional = true;
  if (settings->socket_ifname[0])
    endpoint_add_interfaces(&rendezvous->endpoint, settings->socket_ifname, NULL);
  else
    listen_everywhere(rendezvous);
}

/* This rank may be told "localhost" while rank 0, on the same host, is told the real address. */
static void look_on_loopback_too(struct rendezvous_address *rendezvous, const struct launch *launch,
                                 const struct settings *settings) {
  rendezvous->advice = "the job spans hosts, but MASTER_ADDR means this one: see that rank 0 "
                       "starts here, or set MASTER_ADDR to rank 0's host";
  if (settings->key_file[0] && choose_ports(rendezvous, launch, settings->ports))
    endpoint_add(
        &rendezvous->endpoint,
        &(union address){.v4 = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)}});
}

/* Release 0.1 used a launcher's ids if there was one launcher, and else the parent process. */
static mcclResult_t name_for_release_0_1(struct rendezvous_address *rendezvous,
                                         const struct launch *launch, bool one_launcher,
                                         pid_t proxy) {
  char process[sizeof "process -2147483648"];
  snprintf(process, sizeof process, "process %d", proxy);
  const char *ids = !one_launcher ? "" : proxy ? process : launch->release_0_1_ids;
  rendezvous->has_release_0_1_name = true;
  return digest_text(rendezvous->release_0_1_name, "user %u port %d process %d job %s", geteuid(),
                     launch->master_port, launch->master_port || *ids ? 0 : getppid(), ids);
}

/* The socket's name holds the job's id, and whatever else tells this launcher from others. */
static mcclResult_t use_local_socket(struct rendezvous_address *rendezvous,
                                     const struct launch *launch, const struct settings *settings) {
  rendezvous->endpoint.count = 0;
  rendezvous->master.name[0] = '\0';
  if (launch->ranks == 1) return draw(rendezvous->endpoint.name, ENDPOINT_NAME_BYTES);
  if (launch->rank == 0 && launch->placement != RANKS_ALL_LOCAL)
    listen_for_other_hosts(rendezvous, launch, settings);
  if (launch->rank != 0 && launch->placement == RANKS_SPREAD)
    look_on_loopback_too(rendezvous, launch, settings);

  /* Two launchers on one host can make one job, and share only the port. */
  bool one_launcher = launch->placement == RANKS_ALL_LOCAL || launch->master_port == 0;
  struct launcher_process process = {0};
  if (one_launcher && launch->has_proxy) process = launcher_process_of_proxy();
  mcclResult_t result = name_for_release_0_1(rendezvous, launch, one_launcher, process.pid);
  if (result != mcclSuccess) return result;

  if (!(launch->master_port || settings->job_id[0] || launch->job_ids[0] || launch->local_ids[0] ||
        process.name[0])) {
    process = launcher_process_of_parent();
    if (!process.name[0])
      return error_raise(mcclInvalidUsage,
                         "nothing tells this job from others on the host, because its launcher "
                         "gives no id and runs in another pid namespace: set MCCL_JOB_ID");
    rendezvous->advice = "see that all ranks start, and give them one MCCL_JOB_ID or MASTER_PORT "
                         "unless they have the same parent process";
  }
  return digest_text(rendezvous->endpoint.name, "user %u port %d id %zu %s launcher %s %s %s",
                     geteuid(), launch->master_port, strlen(settings->job_id), settings->job_id,
                     launch->job_ids, one_launcher ? launch->local_ids : "", process.name);
}

/* MASTER_ADDR is often on another network than MCCL_SOCKET_IFNAME, so rank 0 listens on both. If it
 * cannot tell which of its addresses the others know by that name, it listens on all. */
static mcclResult_t choose_listen_addresses(struct rendezvous_address *rendezvous,
                                            const struct settings *settings) {
  if (rendezvous->endpoint.count == 0)
    rendezvous->advice = "rank 0 cannot resolve the name of its own host, and the others may not "
                         "either: check MASTER_ADDR";
  struct endpoint own = rendezvous->endpoint;
  endpoint_keep(&own, true);
  if (!settings->socket_ifname[0] || is_all_loopback(&own)) {
    listen_everywhere(rendezvous);
    return mcclSuccess;
  }
  rendezvous->endpoint = own;
  return endpoint_add_interfaces(&rendezvous->endpoint, settings->socket_ifname, NULL);
}

static mcclResult_t use_master_address(struct rendezvous_address *rendezvous,
                                       const struct launch *launch,
                                       const struct settings *settings) {
  if (!settings->key_file[0])
    return error_raise(mcclInvalidUsage,
                       "a job that may span hosts (rank 0 is on %s) needs a key: run `mccl keygen "
                       "FILE`, copy the file to every host, and set MCCL_KEY_FILE to its path",
                       launch->master_address);
  if (!choose_ports(rendezvous, launch, settings->ports))
    return error_raise(mcclInvalidUsage,
                       "the rendezvous uses a port after MASTER_PORT: set it to a "
                       "number from 1 to 65534, or set MCCL_PORT_RANGE");
  /* With the address in the name, a rank never meets a local rank 0 that it was not sent to. */
  mcclResult_t result =
      digest_text(rendezvous->endpoint.name, "user %u at %s port %d id %zu %s launcher %s",
                  geteuid(), launch->master_address, launch->master_port, strlen(settings->job_id),
                  settings->job_id, launch->job_ids);
  if (result != mcclSuccess) return result;
  return launch->rank == 0 ? choose_listen_addresses(rendezvous, settings) : mcclSuccess;
}

static mcclResult_t choose_place(struct rendezvous_address *rendezvous, const struct launch *launch,
                                 const struct settings *settings) {
  struct master_address *master = &rendezvous->master;
  if (launch->placement == RANKS_ALL_LOCAL || master_address_means_this_host(master->name))
    return use_local_socket(rendezvous, launch, settings);
  if (!master->name[0])
    return error_raise(
        mcclInvalidUsage,
        "MASTER_ADDR is not set, and the launcher does not say that all %d ranks are "
        "on this host: set MASTER_ADDR to rank 0's host, and MASTER_PORT",
        launch->ranks);
  master_address_resolve(master, &rendezvous->endpoint);
  bool may_be_local = launch->placement != RANKS_SPREAD && !settings->key_file[0];
  if (master->failure.code != mcclSuccess && (may_be_local || !master_address_may_appear(master)))
    return error_rethrow(&master->failure);
  /* A host's own name often resolves to 127.0.1.1 there, and to a real address elsewhere. */
  if (may_be_local && is_all_loopback(&rendezvous->endpoint))
    return use_local_socket(rendezvous, launch, settings);
  return use_master_address(rendezvous, launch, settings);
}

mcclResult_t rendezvous_address_from_launch(struct rendezvous_address *rendezvous,
                                            const struct launch *launch,
                                            const struct settings *settings) {
  _Static_assert(sizeof rendezvous->job == ENDPOINT_NAME_BYTES, "both are digests");
  *rendezvous = (struct rendezvous_address){.host_timeout_ns = settings->host_timeout_ns,
                                            .recurring = true,
                                            .is_own = launch->rank == 0,
                                            .master.variable = launch->master_variable,
                                            .probably_alone = launch->lacks_srun};
  memcpy(rendezvous->master.name, launch->master_address, sizeof launch->master_address);
  mcclResult_t result = choose_place(rendezvous, launch, settings);
  if (result == mcclSuccess) result = derive_key(&rendezvous->key, NULL, settings);
  if (result == mcclSuccess)
    result =
        digest_text(rendezvous->job.bytes, "port %d id %zu %s launcher %s", launch->master_port,
                    strlen(settings->job_id), settings->job_id, launch->job_ids);
  if (getenv("MCCL_RESPAWNED"))
    rendezvous->advice =
        "this process replaces a dead rank, and can join the running ones only with mcclCommGrow";
  if (!launch->lacks_srun) return result;
  rendezvous->advice = srun_advice;
  if (result == mcclSuccess) return result;
  return error_raise(result, "%s; besides, %s", srun_advice, error_message());
}
