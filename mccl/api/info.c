/* The report behind `mccl info`. */
#include <mccl.h>
#include <openssl/crypto.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <uv.h>

#include "crypto/aead.h"
#include "mccl/base/arguments.h"
#include "mccl/base/settings.h"
#include "mccl/base/text.h"
#include "mccl/bootstrap/key_file.h"
#include "mccl/kernels/cpu.h"
#include "transport/os/interfaces.h"
#include "transport/os/standard_streams.h"
#include "transport/ports/udp/udp.h"
#include "transport/ports/verbs/verbs.h"

static void report_library(FILE *out, const struct settings *settings) {
  fprintf(out, "MCCL %d.%d.%d\n", MCCL_MAJOR, MCCL_MINOR, MCCL_PATCH);
  fprintf(out, "  kernels    %s\n", cpu_level_name(cpu_level()));
  struct aead_report cipher = aead_report(settings->cipher);
  fprintf(out, "  cipher     AES-256-GCM by %s%s\n", cipher.library,
          aead_available(settings->cipher) ? "" : ", which is missing: unset MCCL_CIPHER");
  if (cipher.advice) fprintf(out, "             %s\n", cipher.advice);
  fprintf(out, "  libraries  OpenSSL %s, libuv %s\n", OpenSSL_version(OPENSSL_VERSION_STRING),
          uv_version_string());
}

static void report_interfaces(FILE *out, const struct settings *settings) {
  enum { MOST_SHOWN = 64 };
  struct interface list[MOST_SHOWN];
  struct error_text reason;
  int count = interfaces_list(settings->socket_ifname, list, MOST_SHOWN, &reason);
  fputs("\nInterfaces\n", out);
  if (count == 0) fprintf(out, "  none: %s\n", reason.text);
  for (int i = 0; i < count; i++)
    fprintf(out, "  %-10s %s/%u, MTU %u\n", list[i].name, address_format(&list[i].address).text,
            list[i].prefix_bits, list[i].mtu);
  struct port *port = count > 0 ? udp_open(&list[0], &(struct udp_options){0}, &reason) : NULL;
  if (!port) return;
  fprintf(out, "  A UDP socket's receive buffer has %u KiB.\n", port->receive_credits);
  port->ops->close(port);
}

static void report_devices(FILE *out, const struct verbs_options *options) {
  struct verbs_device list[VERBS_MAX_DEVICES];
  struct error_text reason;
  int count = verbs_list(options, list, &reason);
  fputs("\nRDMA devices\n", out);
  if (count == 0) fputs("  none\n", out);
  for (int i = 0; i < count; i++)
    fprintf(out, "  %-10s %s%s%s\n", list[i].name,
            list[i].usable ? "" : "unusable: ", list[i].summary.text,
            list[i].selected ? "" : " (left out by MCCL_IB_HCA)");
}

/* Opens the ports for real: only that shows whether limits and permissions allow it. */
static void report_verbs_choice(FILE *out, const struct verbs_options *options, bool forced) {
  struct port *ports[MAX_DATAGRAM_PORTS];
  struct error_text reason;
  int count = verbs_open(options, ports, MAX_DATAGRAM_PORTS - !forced, &reason);
  if (count == 0) {
    fprintf(out, "%s: %s\n",
            forced ? "start-up would fail, since MCCL_TRANSPORT=verbs" : "UDP, for lack of verbs",
            reason.text);
    return;
  }
  fputs("verbs on ", out);
  for (int i = 0; i < count; i++) fprintf(out, "%s%s", i ? " and " : "", ports[i]->device);
  for (int i = 0; i < count; i++) ports[i]->ops->close(ports[i]);
  fputs(forced ? ", since MCCL_TRANSPORT=verbs\n" : " to ranks that answer there, else UDP\n", out);
}

static void report_transport(FILE *out, const struct settings *settings) {
  struct verbs_options options = {
      .devices = settings->ib_hca, .gid_index = settings->ib_gid_index, .policy = settings->verbs};
  report_devices(out, &options);
  fputs("\nTransport\n", out);
  enum transport_choice choice = settings->transport;
  bool may_share = choice == TRANSPORT_AUTO && !settings->shm_disabled;
  if (may_share) fputs("  on a host  shared memory where it attaches\n", out);
  fputs(may_share ? "  elsewhere  " : "  all ranks  ", out);
  if (choice == TRANSPORT_SHM)
    fputs("shared memory, since MCCL_TRANSPORT=shm\n", out);
  else if (choice == TRANSPORT_UDP)
    fputs("UDP, since MCCL_TRANSPORT=udp\n", out);
  else if (choice == TRANSPORT_TCP)
    fputs("TCP, since MCCL_TRANSPORT=tcp\n", out);
  else
    report_verbs_choice(out, &options, choice == TRANSPORT_VERBS);
  if (choice == TRANSPORT_AUTO)
    fputs("  fallback   TCP between ranks that UDP does not join\n", out);
}

static void report_unused(const char *warning, void *out) { fprintf(out, "  %s\n", warning); }

static void report_settings(FILE *out, const struct settings *settings) {
  struct settings defaults;
  settings_parse(&defaults, NULL, &(struct error_text){""});
  fputs("\nSettings\n", out);
  for (size_t i = 0; settings_variable(i); i++) {
    char value[PATH_MAX], usual[SETTING_TEXT_BYTES];
    settings_format(settings, i, value, sizeof value);
    settings_format(&defaults, i, usual, sizeof usual);
    const char *given = getenv(settings_variable(i));
    bool is_set = (given && *given) || strcmp(value, usual) != 0;
    const char *remark = *value ? " (default)" : "(not set)";
    fprintf(out, "  %-20s %s%s\n", settings_variable(i), value, is_set ? "" : remark);
  }
  settings_report_unused(settings, environ, report_unused, out);
}

static void report_key(FILE *out, const struct settings *settings) {
  if (!settings->key_file[0]) return;
  struct secret key;
  struct error earlier = error_capture(mcclSystemError); /* the report itself succeeds */
  bool usable = key_file_read(&key, settings->key_file) == mcclSuccess;
  keys_wipe(&key, sizeof key);
  fprintf(out, "\nKey file\n  %s%s\n",
          usable ? "usable" : "start-up would fail: ", usable ? "" : error_message());
  error_rethrow(&earlier);
}

static mcclResult_t write_report(char **report) {
  if (!report) return refuse_null("report");
  *report = NULL;
  struct settings settings;
  mcclResult_t result = settings_read(&settings);
  if (result != mcclSuccess) return result;

  char *text = NULL;
  size_t length = 0;
  FILE *out = open_memstream(&text, &length);
  if (!out) return error_no_memory();
  standard_streams_reserve();
  report_library(out, &settings);
  report_interfaces(out, &settings);
  report_transport(out, &settings);
  report_settings(out, &settings);
  report_key(out, &settings);
  standard_streams_release();
  if (fclose(out) != 0 || !text) {
    free(text);
    return error_no_memory();
  }
  /* The settings are the user's text, and must not steer a terminal. */
  for (char *line = text, *end; (end = strchr(line, '\n')); line = end + 1) {
    *end = '\0';
    text_make_printable(line);
    *end = '\n';
  }
  *report = text;
  return mcclSuccess;
}

mcclResult_t mcclGetInfo(char **report) { return error_in(__func__, write_report(report)); }
