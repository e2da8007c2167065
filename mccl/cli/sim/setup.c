#include "mccl/cli/sim/setup.h"

#include "mccl/base/text.h"
#include "mccl/base/wait_policy.h"
#include "mccl/cli/command.h"
#include "mccl/cli/sim/units.h"
#include "transport/ports/udp/udp.h"

enum {
  MEMORY_LATENCY_NS = 100, /* about a cache line's trip between two cores */
};

/* The kernel doubles the size of a socket's buffers. */
static struct rail udp_rail(const struct flags *flags) {
  return (struct rail){.kind = PORT_UDP,
                       .mbit = flags->mbit,
                       .latency_ns = flags->round_trip_ns / 2,
                       .flows = UDP_FLOWS,
                       .datagram_bytes = flags->mtu - UDP_V4_HEADERS_BYTES,
                       .queue_bytes = flags->queue_bytes,
                       .send_buffer_bytes = 2 * flags->socket_buffer_bytes,
                       .receive_credits = 2 * flags->socket_buffer_bytes / UDP_CREDIT_BYTES};
}

static void lay_cables(struct fabric *fabric, const struct flags *flags) {
  *fabric = (struct fabric){.hosts = flags->hosts,
                            .rail_count = flags_port_count(flags),
                            .spine = {flags->hosts_per_switch, flags->oversubscription},
                            .burst_bytes = flags->burst_bytes};
  for (int i = 0; i < flags_port_count(flags); i++) {
    fabric->rails[i] = udp_rail(flags);
    int direct = i - flags->rails;
    if (direct >= 0)
      fabric->rails[i].direct = (struct direct_link){
          flags->direct_group, 1 + direct / flags->direct_links, direct % flags->direct_links};
  }
}

static void plan_faults(struct faults *faults, const struct flags *flags) {
  *faults = (struct faults){.random = flags->seed, .loss = (uint64_t)(flags->loss * 0x1p64)};
  if (flags->cut_rail.number == NONE) return;
  faults->list[faults->count++] = (struct fault){.kind = FAULT_DEAD_PATH,
                                                 .start_ns = flags->cut_rail.ns,
                                                 .end_ns = NEVER_NS,
                                                 .from = ANY,
                                                 .to = ANY,
                                                 .rail = flags->cut_rail.number,
                                                 .flow = ANY,
                                                 .permille = 1000};
}

bool setup_init(struct setup *setup, const struct flags *flags) {
  if (settings_read(&setup->settings) != mcclSuccess) return command_error("%s", error_message());
  lay_cables(&setup->fabric, flags);
  plan_faults(&setup->faults, flags);
  for (int rank = 0; rank < flags->ranks; rank++) {
    setup->hosts[rank] = rank / flags->ranks_per_host;
    setup->leaders[rank] = setup->hosts[rank] * flags->ranks_per_host;
  }
  setup->job = (struct sim_job_plan){.comm = {.ranks = flags->ranks,
                                              .leaders = setup->leaders,
                                              .settings = &setup->settings,
                                              .round_trip_ns = flags->round_trip_ns},
                                     .ranks = {.reaction_ns = 1,
                                               .spin_ns = WAIT_YIELD_NS,
                                               .passes = UINT_MAX,
                                               .costs = {flags->cpu_call_ns, flags->cpu_mbit}},
                                     .hosts = setup->hosts,
                                     .memory_mbit = flags->memory_mbit,
                                     .memory_latency_ns = MEMORY_LATENCY_NS,
                                     .limits = PROTOCOL_DEFAULTS,
                                     .secret_seed = flags->seed,
                                     .salt_seed = flags->seed};
  return true;
}

struct setup_text setup_describe(const struct flags *f) {
  struct setup_text out = {""};
  TEXT_APPEND(out.text, "--hosts %d", f->hosts);
  if (f->ranks != f->hosts * f->ranks_per_host) TEXT_APPEND(out.text, " --ranks %d", f->ranks);
  if (f->ranks_per_host > 1)
    TEXT_APPEND(out.text, " --ranks-per-host %d --memory-rate %s", f->ranks_per_host,
                units_format_rate(f->memory_mbit).text);
  TEXT_APPEND(
      out.text, " --rails %d --rate %s --round-trip %s --mtu %d --queue %s --socket-buffer %s",
      f->rails, units_format_rate(f->mbit).text, units_format_time(f->round_trip_ns).text, f->mtu,
      units_format_size(f->queue_bytes).text, units_format_size(f->socket_buffer_bytes).text);
  if (f->burst_bytes) TEXT_APPEND(out.text, " --burst %s", units_format_size(f->burst_bytes).text);
  if (f->hosts_per_switch)
    TEXT_APPEND(out.text, " --hosts-per-switch %d --oversubscription %.17g:1", f->hosts_per_switch,
                f->oversubscription);
  if (f->direct_group > 1)
    TEXT_APPEND(out.text, " --direct-group %d --direct-links %d", f->direct_group, f->direct_links);
  if (f->loss > 0) TEXT_APPEND(out.text, " --loss %.15g%%", 100 * f->loss);
  if (f->loss > 0 || f->burst_bytes) TEXT_APPEND(out.text, " --seed %" PRIu64, f->seed);
  if (f->slow_rank.number != NONE)
    TEXT_APPEND(out.text, " --slow-rank %d:%s", f->slow_rank.number,
                units_format_time(f->slow_rank.ns).text);
  if (f->cut_rail.number != NONE)
    TEXT_APPEND(out.text, " --cut-rail %d:%s", f->cut_rail.number,
                units_format_time(f->cut_rail.ns).text);
  if (f->cpu_mbit)
    TEXT_APPEND(out.text, " --cpu-call %s --cpu-rate %s", units_format_time(f->cpu_call_ns).text,
                units_format_rate(f->cpu_mbit).text);
  return out;
}
