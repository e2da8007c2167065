#include "mccl/base/settings.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "mccl/base/error.h"
#include "mccl/base/setting_kinds.h"
#include "mccl/base/spelling.h"
#include "mccl/base/text.h"

static const struct setting_word transports[] = {{"auto", TRANSPORT_AUTO},   {"shm", TRANSPORT_SHM},
                                                 {"udp", TRANSPORT_UDP},     {"tcp", TRANSPORT_TCP},
                                                 {"verbs", TRANSPORT_VERBS}, {NULL, 0}};
static const struct setting_word algorithms[] = {{"auto", ALGORITHM_AUTO},
                                                 {"ring", ALGORITHM_RING},
                                                 {"mesh", ALGORITHM_MESH},
                                                 {"tree", SETTING_NO_EFFECT},
                                                 {"ring,tree", SETTING_NO_EFFECT},
                                                 {"tree,ring", SETTING_NO_EFFECT},
                                                 {"collnet", SETTING_NO_EFFECT},
                                                 {"collnetchain", SETTING_NO_EFFECT},
                                                 {"collnetdirect", SETTING_NO_EFFECT},
                                                 {"nvls", SETTING_NO_EFFECT},
                                                 {"nvlstree", SETTING_NO_EFFECT},
                                                 {"pat", SETTING_NO_EFFECT},
                                                 {"^ring", SETTING_NO_EFFECT},
                                                 {"^tree", SETTING_NO_EFFECT},
                                                 {"^nvls", SETTING_NO_EFFECT},
                                                 {"^nvlstree", SETTING_NO_EFFECT},
                                                 {NULL, 0}};
static const struct setting_word ciphers[] = {
    {"auto", AEAD_FASTEST},      {"openssl", AEAD_OPENSSL},         {"ipsec-mb", AEAD_IPSEC_MB},
    {"ipsec_mb", AEAD_IPSEC_MB}, {"intel-ipsec-mb", AEAD_IPSEC_MB}, {NULL, 0}};
static const struct setting_word copy_modes[] = {
    {"auto", COPY_AUTO},        {"copy", COPY_CACHED},    {"streaming", COPY_STREAMING},
    {"zero_copy", COPY_ZERO},   {"zero-copy", COPY_ZERO}, {"zerocopy", COPY_ZERO},
    {"bypass", COPY_STREAMING}, {"lend", COPY_ZERO},      {NULL, 0}};
static const struct setting_word shm_ways[] = {{"auto", COPY_AUTO},
                                               {"copy", COPY_CACHED},
                                               {"bypass", COPY_STREAMING},
                                               {"lend", COPY_ZERO},
                                               {NULL, 0}};
static const struct setting_word switches[] = {{"0", 0},    {"1", 1},   {"false", 0},
                                               {"true", 1}, {"off", 0}, {"on", 1},
                                               {"no", 0},   {"yes", 1}, {NULL, 0}};
static const struct setting_word log_levels[] = {{"none", LOG_LEVEL_NONE},
                                                 {"warn", LOG_LEVEL_WARN},
                                                 {"info", LOG_LEVEL_INFO},
                                                 {"0", LOG_LEVEL_NONE},
                                                 {"off", LOG_LEVEL_NONE},
                                                 {"no", LOG_LEVEL_NONE},
                                                 {"false", LOG_LEVEL_NONE},
                                                 {"warning", LOG_LEVEL_WARN},
                                                 {"error", LOG_LEVEL_WARN},
                                                 {"version", LOG_LEVEL_WARN},
                                                 {"1", LOG_LEVEL_INFO},
                                                 {"2", LOG_LEVEL_INFO},
                                                 {"on", LOG_LEVEL_INFO},
                                                 {"yes", LOG_LEVEL_INFO},
                                                 {"true", LOG_LEVEL_INFO},
                                                 {"debug", LOG_LEVEL_INFO},
                                                 {"abort", LOG_LEVEL_INFO},
                                                 {"trace", LOG_LEVEL_INFO},
                                                 {NULL, 0}};

#define FIELD(name) offsetof(struct settings, name), sizeof((struct settings){0}.name)

/* A test holds docs/reference.md to this table. Of two rows for one field, the later wins. */
static const struct setting table[] = {
    {"MCCL_TRANSPORT", FIELD(transport), &setting_choice, "auto", transports},
    {"MCCL_ALGO", FIELD(algorithm), &setting_choice, "auto", algorithms},
    {"MCCL_TIMEOUT", FIELD(timeout_ns), &setting_duration, "600", NULL},
    {"MCCL_HOST_TIMEOUT", FIELD(host_timeout_ns), &setting_duration_or_auto, "auto", NULL},
    {"MCCL_KEY_FILE", FIELD(key_file), &setting_key_path, "", NULL},
    {"MCCL_JOB_ID", FIELD(job_id), &setting_text, "", NULL},
    {"MCCL_SOCKET_IFNAME", FIELD(socket_ifname), &setting_name_list, "", NULL},
    {"MCCL_PORT_RANGE", FIELD(ports), &setting_ports, "", NULL},
    {"MCCL_IB_HCA", FIELD(ib_hca), &setting_name_list, "", NULL},
    {"MCCL_IB_GID_INDEX", FIELD(ib_gid_index), &setting_index, "auto", NULL},
    {"MCCL_IB_TC", FIELD(verbs.traffic_class), &setting_index, "auto", NULL},
    {"MCCL_IB_SL", FIELD(verbs.service_level), &setting_service_level, "auto", NULL},
    {"MCCL_IB_DISABLE", FIELD(verbs.disabled), &setting_choice, "0", switches},
    {"MCCL_SHM_DISABLE", FIELD(shm_disabled), &setting_choice, "0", switches},
    {"MCCL_HOSTID", FIELD(hostid), &setting_text, "", NULL},
    {"MCCL_CIPHER", FIELD(cipher), &setting_choice, "auto", ciphers},
    {"MCCL_SHM_WAY", FIELD(copy_mode), &setting_choice, "auto", shm_ways},
    {"MCCL_SHM_COPY_MODE", FIELD(copy_mode), &setting_choice, "auto", copy_modes},
    {"MCCL_THREADS", FIELD(threads), &setting_threads, "auto", NULL},
    {"MCCL_TILE_BYTES", FIELD(tile_bytes), &setting_tile_bytes, "auto", NULL},
    {"MCCL_WINDOW_BYTES", FIELD(window_bytes), &setting_window_bytes, "auto", NULL},
    {"MCCL_DEBUG", FIELD(debug), &setting_choice, "none", log_levels},
    {"MCCL_DEBUG_FILE", FIELD(debug_file), &setting_path, "", NULL},
    {"MCCL_TRACE", FIELD(trace), &setting_path, "", NULL},
    {"MCCL_REPLACE_GLOO", FIELD(replace_gloo), &setting_choice, "0", switches},
};
enum { SETTING_COUNT = sizeof table / sizeof *table, PREFIX_LENGTH = sizeof "MCCL_" - 1 };

/* A near miss of one of these names fails start-up. Never add to them: a variable that an earlier
 * release ignored must not begin to fail. */
static const char *const strict_names[] = {
    "MCCL_TRANSPORT", "MCCL_ALGO",          "MCCL_TIMEOUT",
    "MCCL_KEY_FILE",  "MCCL_SOCKET_IFNAME", "MCCL_PORT_RANGE",
    "MCCL_IB_HCA",    "MCCL_IB_GID_INDEX",  "MCCL_HOSTID",
    "MCCL_CIPHER",    "MCCL_SHM_WAY",       "MCCL_TILE_BYTES",
    "MCCL_DEBUG",     "MCCL_TRACE",         NULL};

/* Programs and scripts have MCCL_* variables of their own (MCCL_HOME, MCCL_LOG), so a short name
 * allows one slip and only a long one two. */
static bool is_near_miss(const char *variable, const char *name) {
  enum { LONG_NAME_LENGTH = PREFIX_LENGTH + 8 };
  size_t slips = strlen(name) >= LONG_NAME_LENGTH ? 2 : 1;
  return spelling_distance(variable, strcspn(variable, "="), name) <= slips;
}

/* Returns the value in `variable`, which is "NAME=value", or NULL if it has another name. */
static const char *value_if_named(const char *variable, const char *name) {
  size_t length = strlen(name);
  return strncmp(variable, name, length) == 0 && variable[length] == '=' ? variable + length + 1
                                                                         : NULL;
}

static const char *look_up(char *const *environment, const char *name) {
  const char *value = NULL;
  for (; environment && *environment && !value; environment++)
    value = value_if_named(*environment, name);
  return value;
}

/* Compares only what follows the prefix, so that it also finds NCCL's names. */
static const struct setting *find_setting(const char *variable) {
  for (const struct setting *setting = table; setting < table + SETTING_COUNT; setting++)
    if (value_if_named(variable + PREFIX_LENGTH, setting->name + PREFIX_LENGTH)) return setting;
  return NULL;
}

static bool has_prefix(const char *variable, const char *prefix) {
  return strncmp(variable, prefix, PREFIX_LENGTH) == 0 && strchr(variable, '=');
}

static bool parse_value(struct settings *settings, const struct setting *setting, const char *value,
                        struct error_text *reason) {
  char trimmed[PATH_MAX];
  if (!text_trim(trimmed, sizeof trimmed, value))
    return error_text_set(reason, "%s is too long, at %zu bytes", setting->name, strlen(value));
  struct error_text advice;
  void *field = (char *)settings + setting->offset;
  if (!*trimmed || setting->kind->parse(setting, trimmed, field, &advice)) return true;
  if (setting_holds_a_key(trimmed))
    return error_text_set(reason, "%s is not valid: %s", setting->name, advice.text);
  return error_text_set(reason, "%s=\"%.64s\" is not valid: %s", setting->name, trimmed,
                        advice.text);
}

static bool check_spelling(const char *variable, struct error_text *reason) {
  size_t length = strcspn(variable, "=");
  if (!variable[length] || length < PREFIX_LENGTH) return true;
  if (spelling_distance(variable, PREFIX_LENGTH - 1, "MCCL") != 0) return true;
  if (has_prefix(variable, "MCCL_") && find_setting(variable)) return true;
  for (const char *const *name = strict_names; *name; name++)
    if (is_near_miss(variable, *name))
      return error_text_set(reason, "%.*s is not a setting: did you mean %s?", (int)length,
                            variable, *name);
  return true;
}

bool settings_parse(struct settings *settings, char *const *environment,
                    struct error_text *reason) {
  memset(settings, 0, sizeof *settings);
  for (const struct setting *setting = table; setting < table + SETTING_COUNT; setting++)
    if (!setting->kind->parse(setting, setting->fallback, (char *)settings + setting->offset,
                              reason))
      return false;
  for (const struct setting *setting = table; setting < table + SETTING_COUNT; setting++) {
    const char *value = look_up(environment, setting->name);
    if (value && !parse_value(settings, setting, value, reason)) return false;
  }
  for (; environment && *environment; environment++)
    if (!check_spelling(*environment, reason)) return false;
  /* These two only narrow what `auto` may choose. */
  if (settings->transport == TRANSPORT_VERBS) settings->verbs.disabled = false;
  if (settings->transport == TRANSPORT_SHM) settings->shm_disabled = false;
  return true;
}

/* ---- Variables that have no effect ---- */

/* Returns the setting that an unknown name resembles, as MCCL_TIMEOUT_MS does, or NULL. */
static const char *suggest_name(const char *variable) {
  const char *best = NULL;
  for (const struct setting *setting = table; setting < table + SETTING_COUNT; setting++) {
    if (is_near_miss(variable, setting->name)) return setting->name;
    if (strncmp(variable, setting->name, strlen(setting->name)) == 0) best = setting->name;
  }
  return best;
}

/* Returns why a setting's valid value changes nothing, or NULL if it has its effect. */
static const char *why_unused(const struct settings *settings, const struct setting *setting,
                              const char *value) {
  const void *field = (const char *)settings + setting->offset;
  if (setting_word_has_no_effect(setting, value))
    return "MCCL has no such choice, and chooses by itself";
  if (field == settings->debug_file && settings->debug == LOG_LEVEL_NONE)
    return "MCCL_DEBUG is none";
  if (field != &settings->shm_disabled && field != &settings->verbs.disabled) return NULL;
  int asked = 0;
  setting->kind->parse(setting, value, &asked, &(struct error_text){""});
  return asked && !*(const int *)field ? "MCCL_TRANSPORT forces that transport" : NULL;
}

/* An unknown variable's value is never shown, since it could be a secret. */
static bool explain_no_effect(const struct settings *settings, char *const *environment,
                              const char *variable, struct error_text *why) {
  bool is_nccls = has_prefix(variable, "NCCL_");
  if (!is_nccls && !has_prefix(variable, "MCCL_")) return false;
  /* `mccl run` sets these two for the program. */
  if (value_if_named(variable, "MCCL_RUN_DIR") || value_if_named(variable, "MCCL_RESPAWNED"))
    return false;
  const struct setting *setting = find_setting(variable);
  if (is_nccls) {
    if (!setting || look_up(environment, setting->name)) return false;
    error_text_set(why, "MCCL reads %s", setting->name);
  } else if (setting) {
    char value[PATH_MAX];
    text_trim(value, sizeof value, value_if_named(variable, setting->name));
    const char *cause = *value ? why_unused(settings, setting, value) : NULL;
    if (!cause) return false;
    error_text_set(why, "%s", cause);
  } else if (value_if_named(variable, "MCCL_COMM_ID")) {
    error_text_set(why, "set MASTER_ADDR and MASTER_PORT, and call mcclCommInitFromEnv");
  } else if (suggest_name(variable)) {
    error_text_set(why, "it is not a setting; did you mean %s?", suggest_name(variable));
  } else {
    error_text_set(why, "it is not a setting");
  }
  return true;
}

void settings_report_unused(const struct settings *settings, char *const *environment,
                            void (*on_unused)(const char *warning, void *context), void *context) {
  for (char *const *variable = environment; variable && *variable; variable++) {
    struct error_text why, warning;
    if (!explain_no_effect(settings, environment, *variable, &why)) continue;
    error_text_set(&warning, "%.*s has no effect: %s", (int)MIN(strcspn(*variable, "="), 64),
                   *variable, why.text);
    on_unused(warning.text, context);
  }
}

static void log_warning(const char *warning, void *unused) {
  (void)unused;
  log_line(LOG_LEVEL_WARN, "%s", warning);
}

mcclResult_t settings_read(struct settings *settings) {
  static atomic_flag has_warned = ATOMIC_FLAG_INIT;
  struct error_text reason;
  if (!settings_parse(settings, environ, &reason))
    return error_raise(mcclInvalidArgument, "%s", reason.text);
  log_configure(settings->debug, settings->debug_file);
  if (log_is_on(LOG_LEVEL_WARN) && !atomic_flag_test_and_set(&has_warned))
    settings_report_unused(settings, environ, log_warning, NULL);
  return mcclSuccess;
}

void settings_apply_debug(void) {
  struct settings settings;
  settings.debug = LOG_LEVEL_NONE;
  settings.debug_file[0] = '\0';
  for (const struct setting *setting = table; setting < table + SETTING_COUNT; setting++) {
    const void *field = (const char *)&settings + setting->offset;
    if (field != &settings.debug && field != settings.debug_file) continue;
    const char *value = look_up(environ, setting->name);
    if (value && !parse_value(&settings, setting, value, &(struct error_text){""})) return;
  }
  log_configure(settings.debug, settings.debug_file);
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
