#include "mccl/base/setting_kinds.h"

#include <limits.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "mccl/base/cpus.h"
#include "mccl/base/spelling.h"
#include "transport/os/clock.h"
#include "transport/os/interfaces.h"

enum { KIB = 1024, MIB = 1024 * KIB, GIB = 1024 * MIB };
enum { MIN_TILE_BYTES = 4 * KIB, MAX_TILE_BYTES = 256 * KIB, TILE_STEP_BYTES = 256 };
enum { MAX_WINDOW_GIB = 16 };
enum { MAX_INDEX = 255, MAX_SERVICE_LEVEL = 15 }; /* Verbs gives them eight bits and four. */
enum { KEY_LIKE_DIGITS = 32 };                    /* half of a key */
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

bool setting_word_has_no_effect(const struct setting *setting, const char *text) {
  for (const struct setting_word *word = setting->words; word && word->text; word++)
    if (is_word(text, word->text)) return word->value == SETTING_NO_EFFECT;
  return false;
}

static bool parse_choice(const struct setting *setting, const char *text, void *field,
                         struct error_text *reason) {
  if (setting_word_has_no_effect(setting, text)) text = setting->fallback;
  const struct setting_word *nearest = setting->words;
  size_t fewest_edits = SIZE_MAX;
  char names[128] = "";
  for (const struct setting_word *word = setting->words; word->text; word++) {
    if (word->value == SETTING_NO_EFFECT) continue;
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

/* No shell expands these in a file of variables, or between quotes. */
static bool parse_path(const struct setting *setting, const char *text, void *field,
                       struct error_text *reason) {
  static const char *const homes[] = {"~/", "$HOME/", "${HOME}/"};
  for (size_t i = 0; i < sizeof homes / sizeof *homes; i++) {
    size_t length = strlen(homes[i]);
    if (strncmp(text, homes[i], length) != 0) continue;
    const char *home = getenv("HOME");
    if (!home || !*home) return error_text_set(reason, "HOME is not set; give the whole path");
    return (size_t)snprintf(field, setting->bytes, "%s/%s", home, text + length) < setting->bytes ||
           error_text_set(reason, "it is too long, with HOME in front");
  }
  return parse_text(setting, text, field, reason);
}

bool setting_holds_a_key(const char *text) {
  const char *name = strrchr(text, '/') ? strrchr(text, '/') : text;
  size_t digits = 0;
  /* A key file may have blanks among its digits. */
  for (; *name && digits < KEY_LIKE_DIGITS; name++)
    if (!strchr(SETTING_BLANKS, *name))
      digits = strchr("0123456789abcdefABCDEF", *name) ? digits + 1 : 0;
  return digits == KEY_LIKE_DIGITS;
}

static bool parse_key_path(const struct setting *setting, const char *text, void *field,
                           struct error_text *reason) {
  if (!parse_path(setting, text, field, reason)) return false;
  if (!setting_holds_a_key(text) || access(field, F_OK) == 0) return true;
  return error_text_set(reason, "it names no file, and looks like a key itself; give the path of "
                                "the file that `mccl keygen` wrote");
}

/* Blanks and semicolons between two names become a comma. */
static bool parse_name_list(const struct setting *setting, const char *text, void *field,
                            struct error_text *reason) {
  if (!parse_text(setting, text, field, reason)) return false;
  char *start = field, *end = field;
  while (*text) {
    size_t gap = strspn(text, SETTING_BLANKS ",;");
    text += gap;
    if (gap == 0)
      *end++ = *text++;
    else if (end > start && !strchr("^=:", end[-1]) && *text && *text != ':')
      *end++ = ',';
  }
  *end = '\0';
  return true;
}

static void format_text(const struct setting *setting, const void *field, char *text,
                        size_t capacity) {
  snprintf(text, capacity, "%.*s", (int)setting->bytes, (const char *)field);
}

const struct setting_kind setting_text = {parse_text, format_text};
const struct setting_kind setting_path = {parse_path, format_text};
const struct setting_kind setting_key_path = {parse_key_path, format_text};
const struct setting_kind setting_name_list = {parse_name_list, format_text};

/* ---- Whole numbers ---- */

/* Reads digits and the blanks around them. Gives -1 if there are none, or they exceed `most`. */
static long take_whole(const char **text, long most) {
  *text += strspn(*text, SETTING_BLANKS);
  if (**text < '0' || **text > '9') return -1;
  char *end = NULL;
  long value = strtol(*text, &end, (*text)[1] == 'x' || (*text)[1] == 'X' ? 16 : 10);
  *text = end + strspn(end, SETTING_BLANKS);
  return value <= most ? value : -1;
}

static bool parse_up_to(int most, const char *text, int *number, struct error_text *reason) {
  *number = -1;
  if (is_word(text, "auto") || is_word(text, "-1")) return true;
  *number = (int)take_whole(&text, most);
  if (*number >= 0 && !*text) return true;
  return error_text_set(reason, "use auto, or a number from 0 to %d", most);
}

static bool parse_index(const struct setting *setting, const char *text, void *field,
                        struct error_text *reason) {
  (void)setting;
  return parse_up_to(MAX_INDEX, text, field, reason);
}

static bool parse_service_level(const struct setting *setting, const char *text, void *field,
                                struct error_text *reason) {
  (void)setting;
  return parse_up_to(MAX_SERVICE_LEVEL, text, field, reason);
}

static bool parse_threads(const struct setting *setting, const char *text, void *field,
                          struct error_text *reason) {
  (void)setting;
  return (parse_up_to(MAX_THREADS, text, field, reason) && *(int *)field != 0) ||
         error_text_set(reason, "use auto, or a number from 1 to %d", MAX_THREADS);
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
const struct setting_kind setting_service_level = {parse_service_level, format_index};
const struct setting_kind setting_threads = {parse_threads, format_index};

static bool parse_ports(const struct setting *setting, const char *text, void *field,
                        struct error_text *reason) {
  (void)setting;
  struct port_range *ports = field;
  *ports = (struct port_range){0, 0};
  if (!*text) return true;
  long low = take_whole(&text, UINT16_MAX);
  /* With none of these, blanks part the two numbers, as in the kernel's ip_local_port_range. */
  static const char *const dashes[] = {"-", ":", "..", "to", "\u2013", "\u2014", "\u2212", ""};
  const char *const *dash = dashes;
  while (strncmp(text, *dash, strlen(*dash)) != 0) dash++;
  text += strlen(*dash);
  long high = take_whole(&text, UINT16_MAX);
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
  const char *names; /* each is followed by a space */
  double factor;
};

static double take_number(const char **text) {
  /* The host program's locale may write its decimal point as a comma. */
  locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
  if (!plain) return NAN;
  char *end = NULL;
  double value = strtod_l(*text, &end, plain);
  freelocale(plain);
  if (end == *text) return NAN;
  *text = end + strspn(end, SETTING_BLANKS);
  return value;
}

/* Reads a number and one of the units, which may be left out at the end. Gives NaN on failure. */
static double take_quantity(const char **text, const struct unit *units) {
  double value = take_number(text);
  if (!**text) return value;
  size_t length = strcspn(*text, SETTING_BLANKS "0123456789");
  for (; units->names; units++) {
    for (const char *name = units->names; *name; name = strchr(name, ' ') + 1) {
      char word[SPELLING_MAX_LENGTH];
      snprintf(word, sizeof word, "%.*s", (int)strcspn(name, " "), name);
      if (spelling_distance(*text, length, word) != 0) continue;
      *text += length + strspn(*text + length, SETTING_BLANKS);
      return value * units->factor;
    }
  }
  return NAN;
}

/* Slurm's [DAYS-]HOURS:MINUTES:SECONDS. With one colon it could be hours or minutes, so that is
 * NaN. */
static double read_clock_time(const char *text) {
  long days = 0, hours = take_whole(&text, INT_MAX), rest[2];
  if (*text == '-') {
    text++;
    days = hours;
    hours = take_whole(&text, INT_MAX);
  }
  for (int i = 0; i < 2; i++) {
    if (*text++ != ':' || (rest[i] = take_whole(&text, 59)) < 0) return NAN;
  }
  if (*text || days < 0 || hours < 0) return NAN;
  return (((double)days * 24 + (double)hours) * 60 + (double)rest[0]) * 60 + (double)rest[1];
}

static double read_seconds(const char *text) {
  static const struct unit units[] = {{"ms msec millisecond milliseconds ", 1e-3},
                                      {"s sec secs second seconds ", 1},
                                      {"m min mins minute minutes ", 60},
                                      {"h hr hrs hour hours ", 3600},
                                      {"d day days ", 86400},
                                      {NULL, 0}};
  static const char *const endless[] = {"inf", "infinite", "infinity", "never", "unlimited"};
  for (size_t i = 0; i < sizeof endless / sizeof *endless; i++)
    if (is_word(text, endless[i])) return MAX_SECONDS;
  if (strchr(text, ':')) return read_clock_time(text);
  double seconds = take_quantity(&text, units);
  /* In "1h30m" every part needs its unit, since "1h30" could mean minutes or seconds. */
  if (*text && strchr("0123456789.", text[strlen(text) - 1])) return NAN;
  while (*text && seconds >= 0) seconds += take_quantity(&text, units);
  return seconds;
}

static bool parse_duration(const struct setting *setting, const char *text, void *field,
                           struct error_text *reason) {
  (void)setting;
  double seconds = read_seconds(text);
  if (!(seconds >= MIN_SECONDS && seconds <= MAX_SECONDS))
    return error_text_set(reason, "use seconds from 0.001 to 1e9, such as 600 or 2.5, or a form "
                                  "such as 30min or 00:30:00, or inf for no limit");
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

static bool parse_duration_or_auto(const struct setting *setting, const char *text, void *field,
                                   struct error_text *reason) {
  *(uint64_t *)field = 0;
  return is_word(text, "auto") || parse_duration(setting, text, field, reason);
}

static void format_duration_or_auto(const struct setting *setting, const void *field, char *text,
                                    size_t capacity) {
  if (*(const uint64_t *)field == 0)
    snprintf(text, capacity, "auto");
  else
    format_duration(setting, field, text, capacity);
}

const struct setting_kind setting_duration = {parse_duration, format_duration};
const struct setting_kind setting_duration_or_auto = {parse_duration_or_auto,
                                                      format_duration_or_auto};

static const struct unit size_units[] = {{"b bytes ", 1},
                                         {"k kb ki kib ", KIB},
                                         {"m mb mi mib ", MIB},
                                         {"g gb gi gib ", GIB},
                                         {NULL, 0}};

static bool parse_tile_bytes(const struct setting *setting, const char *text, void *field,
                             struct error_text *reason) {
  (void)setting;
  size_t *tile_bytes = field;
  *tile_bytes = 0;
  if (is_word(text, "auto")) return true;
  double bytes = take_quantity(&text, size_units);
  const char *rule = "auto, or a multiple of 256 bytes from 4k to 256k";
  if (isnan(bytes) || *text) return error_text_set(reason, "use %s", rule);
  double nearest = round(bytes / TILE_STEP_BYTES) * TILE_STEP_BYTES;
  nearest = fmin(fmax(nearest, MIN_TILE_BYTES), MAX_TILE_BYTES);
  if (nearest != bytes) return error_text_set(reason, "use %s; the nearest is %.0f", rule, nearest);
  *tile_bytes = (size_t)bytes;
  return true;
}

static bool parse_window_bytes(const struct setting *setting, const char *text, void *field,
                               struct error_text *reason) {
  (void)setting;
  size_t *window_bytes = field;
  *window_bytes = 0;
  if (is_word(text, "auto")) return true;
  double bytes = take_quantity(&text, size_units);
  if (*text || !(bytes >= MIB && bytes <= (double)MAX_WINDOW_GIB * GIB))
    return error_text_set(reason, "use auto, or a size from 1m to 16g");
  *window_bytes = (size_t)bytes;
  return true;
}

static void format_size(const struct setting *setting, const void *field, char *text,
                        size_t capacity) {
  const size_t *bytes = field;
  if (*bytes == 0)
    snprintf(text, capacity, "%s", setting->fallback);
  else
    snprintf(text, capacity, "%zu", *bytes);
}

const struct setting_kind setting_tile_bytes = {parse_tile_bytes, format_size};
const struct setting_kind setting_window_bytes = {parse_window_bytes, format_size};
