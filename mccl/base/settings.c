#include "mccl/base/settings.h"

#include <string.h>
#include <unistd.h>

#include "mccl/base/error.h"
#include "mccl/base/setting_kinds.h"
#include "mccl/base/spelling.h"

static const struct setting_word transports[] = {{"auto", TRANSPORT_AUTO},
                                                 {"shm", TRANSPORT_SHM},
                                                 {"udp", TRANSPORT_UDP},
                                                 {"verbs", TRANSPORT_VERBS},
                                                 {NULL, 0}};
static const struct setting_word algorithms[] = {
    {"auto", ALGORITHM_AUTO}, {"ring", ALGORITHM_RING}, {"mesh", ALGORITHM_MESH}, {NULL, 0}};
static const struct setting_word ciphers[] = {
    {"auto", AEAD_FASTEST}, {"openssl", AEAD_OPENSSL}, {"ipsec-mb", AEAD_IPSEC_MB}, {NULL, 0}};
static const struct setting_word shm_ways[] = {{"auto", COPY_AUTO},
                                               {"copy", COPY_CACHED},
                                               {"bypass", COPY_STREAMING},
                                               {"lend", COPY_ZERO},
                                               {NULL, 0}};
static const struct setting_word switches[] = {{"0", 0},    {"1", 1},   {"false", 0},
                                               {"true", 1}, {"off", 0}, {"on", 1},
                                               {"no", 0},   {"yes", 1}, {NULL, 0}};
/* The last three are NCCL's. */
static const struct setting_word log_levels[] = {{"none", LOG_LEVEL_NONE},
                                                 {"warn", LOG_LEVEL_WARN},
                                                 {"info", LOG_LEVEL_INFO},
                                                 {"version", LOG_LEVEL_WARN},
                                                 {"abort", LOG_LEVEL_INFO},
                                                 {"trace", LOG_LEVEL_INFO},
                                                 {NULL, 0}};

#define FIELD(name) offsetof(struct settings, name), sizeof((struct settings){0}.name)

/* A test holds docs/reference.md to this table. */
static const struct setting table[] = {
    {"MCCL_TRANSPORT", FIELD(transport), &setting_choice, "auto", transports},
    {"MCCL_ALGO", FIELD(algorithm), &setting_choice, "auto", algorithms},
    {"MCCL_TIMEOUT", FIELD(timeout_ns), &setting_duration, "600", NULL},
    {"MCCL_KEY_FILE", FIELD(key_file), &setting_text, "", NULL},
    {"MCCL_SOCKET_IFNAME", FIELD(socket_ifname), &setting_name_list, "", NULL},
    {"MCCL_PORT_RANGE", FIELD(ports), &setting_ports, "", NULL},
    {"MCCL_IB_HCA", FIELD(ib_hca), &setting_name_list, "", NULL},
    {"MCCL_IB_GID_INDEX", FIELD(ib_gid_index), &setting_index, "auto", NULL},
    {"MCCL_HOSTID", FIELD(hostid), &setting_text, "", NULL},
    {"MCCL_CIPHER", FIELD(cipher), &setting_choice, "auto", ciphers},
    {"MCCL_SHM_WAY", FIELD(copy_mode), &setting_choice, "auto", shm_ways},
    {"MCCL_TILE_BYTES", FIELD(tile_bytes), &setting_tile_bytes, "auto", NULL},
    {"MCCL_DEBUG", FIELD(debug), &setting_choice, "none", log_levels},
    {"MCCL_TRACE", FIELD(trace), &setting_text, "", NULL},
    {"MCCL_REPLACE_GLOO", FIELD(replace_gloo), &setting_choice, "0", switches},
};
enum { SETTING_COUNT = sizeof table / sizeof *table, PREFIX_LENGTH = sizeof "MCCL_" - 1 };

/* Programs and scripts have MCCL_* variables of their own (MCCL_HOME, MCCL_LOG), so a short name
 * allows one slip and only a long one two. */
static bool is_near_miss(const char *name, size_t length, const struct setting *setting) {
  enum { LONG_NAME_LENGTH = PREFIX_LENGTH + 8 };
  size_t slips = strlen(setting->name) >= LONG_NAME_LENGTH ? 2 : 1;
  return spelling_distance(name, length, setting->name) <= slips;
}

static bool parse_value(struct settings *settings, const struct setting *setting, const char *value,
                        struct error_text *reason) {
  value += strspn(value, SETTING_BLANKS);
  size_t length = strlen(value);
  while (length > 0 && strchr(SETTING_BLANKS, value[length - 1])) length--;

  char trimmed[PATH_MAX];
  if (length >= sizeof trimmed)
    return error_text_set(reason, "%s is too long, at %zu bytes", setting->name, length);
  memcpy(trimmed, value, length);
  trimmed[length] = '\0';

  struct error_text advice;
  void *field = (char *)settings + setting->offset;
  if (setting->kind->parse(setting, length ? trimmed : setting->fallback, field, &advice))
    return true;
  return error_text_set(reason, "%s=\"%.64s\" is not valid: %s", setting->name, trimmed,
                        advice.text);
}

static bool parse_variable(struct settings *settings, const char *variable,
                           struct error_text *reason) {
  size_t length = strcspn(variable, "=");
  if (!variable[length] || length < PREFIX_LENGTH) return true;
  if (spelling_distance(variable, PREFIX_LENGTH - 1, "MCCL") != 0) return true;

  for (const struct setting *setting = table; setting < table + SETTING_COUNT; setting++)
    if (strlen(setting->name) == length && memcmp(variable, setting->name, length) == 0)
      return parse_value(settings, setting, variable + length + 1, reason);
  for (const struct setting *setting = table; setting < table + SETTING_COUNT; setting++)
    if (is_near_miss(variable, length, setting))
      return error_text_set(reason, "%.*s is not a setting: did you mean %s?", (int)length,
                            variable, setting->name);
  return true;
}

bool settings_parse(struct settings *settings, char *const *environment,
                    struct error_text *reason) {
  memset(settings, 0, sizeof *settings);
  for (const struct setting *setting = table; setting < table + SETTING_COUNT; setting++)
    if (!parse_value(settings, setting, "", reason)) return false;
  for (; environment && *environment; environment++)
    if (!parse_variable(settings, *environment, reason)) return false;
  return true;
}

mcclResult_t settings_read(struct settings *settings) {
  struct error_text reason;
  if (!settings_parse(settings, environ, &reason))
    return error_raise(mcclInvalidArgument, "%s", reason.text);
  log_set_level(settings->debug);
  return mcclSuccess;
}

const char *settings_variable(size_t index) {
  return index < SETTING_COUNT ? table[index].name : NULL;
}

void settings_format(const struct settings *settings, size_t index, char *text, size_t capacity) {
  const struct setting *setting = &table[index];
  setting->kind->format(setting, (const char *)settings + setting->offset, text, capacity);
}

const char *settings_transport_name(enum transport_choice transport) {
  return setting_word_for(transports, (int)transport);
}

const char *settings_algorithm_name(enum algorithm_choice algorithm) {
  return setting_word_for(algorithms, (int)algorithm);
}
