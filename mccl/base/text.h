/* Builds text, trims it, and escapes it for a terminal or for JSON. The mccl command compiles this
 * file too, so it depends on nothing else in the library. Any thread may call. */
#ifndef MCCL_BASE_TEXT_H
#define MCCL_BASE_TEXT_H

#include <stdbool.h>
#include <stddef.h>

/* Copies `text` without the blanks and the quotes around it, which files of variables and pasting
 * leave there. Returns false, and gives an empty copy, if it does not fit. */
bool text_trim(char *copy, size_t capacity, const char *text);

/* Adds to the string in `text`, and cuts off what does not fit. */
void text_append(char *text, size_t capacity, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* The same for an array. */
#define TEXT_APPEND(array, ...) text_append(array, sizeof(array), __VA_ARGS__)

/* Replaces control characters, and bytes that are not UTF-8, with '?'. Returns `text`. */
char *text_make_printable(char *text);

/* The room that text_quote_json needs for `bytes` of text. */
#define JSON_BYTES(bytes) (6 * (bytes) + 3)

/* Writes `text` as a JSON string, with its quotes. Returns `json`. */
char *text_quote_json(char *json, const char *text);

#endif
