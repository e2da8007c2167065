/* The report behind `mccl info`. */
#include <mccl.h>
#include <openssl/crypto.h>
#include <stdio.h>
#include <stdlib.h>
#include <uv.h>

#include "crypto/aead.h"
#include "mccl/error.h"
#include "mccl/kernels/cpu.h"
#include "mccl/settings.h"
#include "transport/interfaces.h"

static void report_library(FILE *out, const struct settings *settings) {
  fprintf(out, "MCCL %d.%d.%d\n", MCCL_MAJOR, MCCL_MINOR, MCCL_PATCH);
  fprintf(out, "  kernels    %s\n", cpu_level_name(cpu_level()));
  fprintf(out, "  cipher     AES-256-GCM by %s%s\n", aead_provider_name(settings->cipher),
          aead_available(settings->cipher) ? "" : ", which is missing: unset MCCL_CIPHER");
  fprintf(out, "  libraries  OpenSSL %s, libuv %s\n", OpenSSL_version(OPENSSL_VERSION_STRING),
          uv_version_string());
}

static void report_interfaces(FILE *out, const struct settings *settings) {
  enum { MOST_SHOWN = 64 };
  struct interface list[MOST_SHOWN];
  struct reason reason;
  int count = interfaces_list(settings->socket_ifname, list, MOST_SHOWN, &reason);
  fputs("\nInterfaces\n", out);
  if (count == 0) fprintf(out, "  none: %s\n", reason.text);
  for (int i = 0; i < count; i++)
    fprintf(out, "  %-10s %s/%u, MTU %u\n", list[i].name, address_format(&list[i].address).text,
            list[i].prefix_bits, list[i].mtu);
}

static void report_settings(FILE *out, const struct settings *settings) {
  fputs("\nSettings\n", out);
  for (size_t i = 0; settings_variable(i); i++) {
    char value[PATH_MAX];
    settings_format(settings, i, value, sizeof value);
    const char *given = getenv(settings_variable(i));
    const char *remark = *value ? " (default)" : "(not set)";
    fprintf(out, "  %-20s %s%s\n", settings_variable(i), value, given && *given ? "" : remark);
  }
}

static mcclResult_t write_report(char **report) {
  if (!report) return error_raise(mcclInvalidArgument, "report is NULL");
  *report = NULL;
  struct settings settings;
  mcclResult_t result = settings_read(&settings);
  if (result != mcclSuccess) return result;

  char *text = NULL;
  size_t length = 0;
  FILE *out = open_memstream(&text, &length);
  if (!out) return error_no_memory();
  report_library(out, &settings);
  report_interfaces(out, &settings);
  report_settings(out, &settings);
  if (fclose(out) != 0 || !text) {
    free(text);
    return error_no_memory();
  }
  /* The settings are the user's text, and must not steer a terminal. */
  for (char *c = text; *c; c++)
    if (((unsigned char)*c < ' ' && *c != '\n') || *c == '\x7f') *c = '?';
  *report = text;
  return mcclSuccess;
}

mcclResult_t mcclGetInfo(char **report) { return error_in(__func__, write_report(report)); }
