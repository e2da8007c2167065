#include "mccl/base/setting_kinds.h"

#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "mccl/base/spelling.h"
#include "transport/os/clock.h"
#include "transport/os/interfaces.h"

enum { KIB = 1024, MIB = 1024 * KIB };
enum { MIN_TILE_BYTES = 4 * KIB, MAX_TILE_BYTES = 256 * KIB, TILE_STEP_BYTES = 256 };
enum { MAX_INDEX = 255 };
static const double MIN_SECONDS = 1e-3;
static const double MAX_SECONDS = 1e9; /* leaves room to add it to the clock, in nanoseconds */

static bool is_word(const char *text, const char *word) {
  return spelling_distance(text, strlen(text), word) == 0;
}

/* ---- Choices ---- */

const char *setting_word_for(const struct setting_word *words, int value) {
  while (words->text && words->value != value) words++;
  return words->text ? words->text : "unknown";
}

static bool parse_choice(const struct setting *setting, const char *text, void *field,
                         struct error_text *reason) {
  const struct setting_word *nearest = setting->words;
  size_t fewest_edits = SIZE_MAX;
  char names[128] = "";
  for (const struct setting_word *word = setting->words; word->text; word++) {
    size_t edits = spelling_distance(text, strlen(text), word->text);
    if (edits < fewest_edits) {
      nearest = word;
      fewest_edits = edits;
    }
    if (setting_word_for(setting->words, word->value) != word->text) continue;
    size_t used = strlen(names);
    snprintf(names + used, sizeof names - used, "%s%s", used ? ", " : "", word->text);
  }
  if (fewest_edits == 0) {
    memcpy(field, &nearest->value, sizeof nearest->value);
    return true;
  }
  if (fewest_edits > 2 || fewest_edits >= strlen(text))
    return error_text_set(reason, "use one of %s", names);
  return error_text_set(reason, "did you mean %s? Use one of %s", nearest->text, names);
}

static void format_choice(const struct setting *setting, const void *field, char *text,
                          size_t capacity) {
  int value = 0;
  memcpy(&value, field, sizeof value);
  snprintf(text, capacity, "%s", setting_word_for(setting->words, value));
}

const struct setting_kind setting_choice = {parse_choice, format_choice};

/* ---- Text ---- */

static bool parse_text(const struct setting *setting, const char *text, void *field,
                       struct error_text *reason) {
  size_t length = strlen(text);
  if (length >= setting->bytes)
    return error_text_set(reason, "it has %zu bytes; use at most %zu", length, setting->bytes - 1);
  memcpy(field, text, length + 1);
  return true;
}

static bool parse_name_list(const struct setting *setting, const char *text, void *field,
                            struct error_text *reason) {
  if (!parse_text(setting, text, field, reason)) return false;
  char *end = field;
  for (; *text; text++)
    if (!strchr(SETTING_BLANKS, *text)) *end++ = *text;
  *end = '\0';
  return true;
}

static void format_text(const struct setting *setting, const void *field, char *text,
                        size_t capacity) {
  snprintf(text, capacity, "%.*s", (int)setting->bytes, (const char *)field);
}

const struct setting_kind setting_text = {parse_text, format_text};
const struct setting_kind setting_name_list = {parse_name_list, format_text};

/* ---- Whole numbers ---- */

/* Reads digits and the blanks around them. Gives -1 if there are none, or they exceed `most`. */
static long take_whole(const char **text, long most) {
  *text += strspn(*text, SETTING_BLANKS);
  if (**text < '0' || **text > '9') return -1;
  char *end = NULL;
  long value = strtol(*text, &end, 10);
  *text = end + strspn(end, SETTING_BLANKS);
  return value <= most ? value : -1;
}

static bool parse_index(const struct setting *setting, const char *text, void *field,
                        struct error_text *reason) {
  (void)setting;
  int *index = field;
  *index = -1;
  if (is_word(text, "auto") || is_word(text, "-1")) return true;
  *index = (int)take_whole(&text, MAX_INDEX);
  if (*index >= 0 && !*text) return true;
  return error_text_set(reason, "use auto, or a number from 0 to %d", MAX_INDEX);
}

static void format_index(const struct setting *setting, const void *field, char *text,
                         size_t capacity) {
  const int *index = field;
  if (*index < 0)
    snprintf(text, capacity, "%s", setting->fallback);
  else
    snprintf(text, capacity, "%d", *index);
}

const struct setting_kind setting_index = {parse_index, format_index};

static bool parse_ports(const struct setting *setting, const char *text, void *field,
                        struct error_text *reason) {
  (void)setting;
  struct port_range *ports = field;
  *ports = (struct port_range){0, 0};
  if (!*text) return true;
  long low = take_whole(&text, UINT16_MAX);
  long high = -1;
  if (*text == '-') {
    text++;
    high = take_whole(&text, UINT16_MAX);
  }
  if (low < 1 || high < 1 || *text)
    return error_text_set(reason, "use LOW-HIGH with ports from 1 to 65535, such as 47000-47099");
  if (low > high) return error_text_set(reason, "did you mean %ld-%ld?", high, low);
  *ports = (struct port_range){(uint16_t)low, (uint16_t)high};
  return true;
}

static void format_ports(const struct setting *setting, const void *field, char *text,
                         size_t capacity) {
  const struct port_range *ports = field;
  if (ports->low == 0)
    snprintf(text, capacity, "%s", setting->fallback);
  else
    snprintf(text, capacity, "%u-%u", ports->low, ports->high);
}

const struct setting_kind setting_ports = {parse_ports, format_ports};

/* ---- Numbers with units ---- */

struct unit {
  const char *suffix;
  double factor;
};

/* NaN unless the text is a number and one of the units. */
static double read_quantity(const char *text, const struct unit *units) {
  /* The host program's locale may write its decimal point as a comma. */
  locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
  if (!plain) return NAN;
  char *end = NULL;
  double value = strtod_l(text, &end, plain);
  freelocale(plain);
  if (end == text) return NAN;
  end += strspn(end, SETTING_BLANKS);
  for (; units->suffix; units++)
    if (is_word(end, units->suffix)) return value * units->factor;
  return NAN;
}

static bool parse_duration(const struct setting *setting, const char *text, void *field,
                           struct error_text *reason) {
  (void)setting;
  static const struct unit units[] = {{"", 1},     {"s", 1},    {"ms", 1e-3}, {"m", 60},
                                      {"min", 60}, {"h", 3600}, {NULL, 0}};
  double seconds = read_quantity(text, units);
  if (!(seconds >= MIN_SECONDS && seconds <= MAX_SECONDS))
    return error_text_set(reason, "use seconds from 0.001 to 1e9, such as 600 or 2.5");
  *(uint64_t *)field = (uint64_t)llround(seconds * (double)NS_PER_S);
  return true;
}

static void format_duration(const struct setting *setting, const void *field, char *text,
                            size_t capacity) {
  (void)setting;
  unsigned long long ms = *(const uint64_t *)field / NS_PER_MS;
  if (ms % 1000 == 0)
    snprintf(text, capacity, "%llu", ms / 1000);
  else
    snprintf(text, capacity, "%llu.%03llu", ms / 1000, ms % 1000);
}

const struct setting_kind setting_duration = {parse_duration, format_duration};

static bool parse_tile_bytes(const struct setting *setting, const char *text, void *field,
                             struct error_text *reason) {
  (void)setting;
  static const struct unit units[] = {{"", 1},     {"b", 1},     {"k", KIB},
                                      {"kb", KIB}, {"kib", KIB}, {"m", MIB},
                                      {"mb", MIB}, {"mib", MIB}, {NULL, 0}};
  size_t *tile_bytes = field;
  *tile_bytes = 0;
  if (is_word(text, "auto")) return true;
  double bytes = read_quantity(text, units);
  const char *rule = "auto, or a multiple of 256 bytes from 4k to 256k";
  if (isnan(bytes)) return error_text_set(reason, "use %s", rule);
  double nearest = round(bytes / TILE_STEP_BYTES) * TILE_STEP_BYTES;
  nearest = fmin(fmax(nearest, MIN_TILE_BYTES), MAX_TILE_BYTES);
  if (nearest != bytes) return error_text_set(reason, "use %s; the nearest is %.0f", rule, nearest);
  *tile_bytes = (size_t)bytes;
  return true;
}

static void format_tile_bytes(const struct setting *setting, const void *field, char *text,
                              size_t capacity) {
  const size_t *tile_bytes = field;
  if (*tile_bytes == 0)
    snprintf(text, capacity, "%s", setting->fallback);
  else
    snprintf(text, capacity, "%zu", *tile_bytes);
}

const struct setting_kind setting_tile_bytes = {parse_tile_bytes, format_tile_bytes};
