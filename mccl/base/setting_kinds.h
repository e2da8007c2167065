/* The kinds of value that a setting can have: how each is read and written. Any thread may call. */
#ifndef MCCL_BASE_SETTING_KINDS_H
#define MCCL_BASE_SETTING_KINDS_H

#include <stdbool.h>
#include <stddef.h>

#include "transport/os/error_text.h"

/* A list ends with a NULL text. The first word for a value is its name; later ones are aliases. */
struct setting_word {
  const char *text;
  int value;
};

/* The value of a word that NCCL takes and MCCL has no use for. It stands for the default. */
enum { SETTING_NO_EFFECT = -1 };

/* A variable, and its field in struct settings. */
struct setting {
  const char *name;
  size_t offset, bytes;
  const struct setting_kind *kind;
  const char *fallback; /* what an unset variable stands for */
  const struct setting_word *words;
};

struct setting_kind {
  /* `text` has no blanks around it. On failure the reason says what is valid. */
  bool (*parse)(const struct setting *setting, const char *text, void *field,
                struct error_text *reason);
  void (*format)(const struct setting *setting, const void *field, char *text, size_t capacity);
};

extern const struct setting_kind setting_choice;        /* an enum, by the setting's words */
extern const struct setting_kind setting_text;          /* char[], as it is */
extern const struct setting_kind setting_path;          /* char[], with a leading ~/ expanded */
extern const struct setting_kind setting_key_path;      /* the same, but a key itself is refused */
extern const struct setting_kind setting_name_list;     /* char[], with commas and no blanks */
extern const struct setting_kind setting_index;         /* int, from 0 to 255; auto is -1 */
extern const struct setting_kind setting_service_level; /* the same, from 0 to 15 */
extern const struct setting_kind setting_threads;       /* the same, from 1 to MAX_THREADS */
extern const struct setting_kind setting_ports;         /* struct port_range */
extern const struct setting_kind setting_duration;      /* uint64_t, nanoseconds */
extern const struct setting_kind setting_duration_or_auto; /* auto is 0 */
extern const struct setting_kind setting_tile_bytes;       /* size_t; auto is 0 */
extern const struct setting_kind setting_window_bytes;     /* size_t; auto is 0 */

#define SETTING_BLANKS " \t\r\n"

const char *setting_word_for(const struct setting_word *words, int value);
bool setting_word_has_no_effect(const struct setting *setting, const char *text);

/* Returns whether `text` looks like a job's key, and so must not be printed. */
bool setting_holds_a_key(const char *text);

#endif
