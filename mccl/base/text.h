/* Escapes users' text for a terminal or for JSON. The mccl command compiles this file too, so it
 * depends on nothing else in the library. */
#ifndef MCCL_BASE_TEXT_H
#define MCCL_BASE_TEXT_H

#include <stddef.h>

/* Replaces control characters, and bytes that are not UTF-8, with '?'. Returns `text`. */
char *text_make_printable(char *text);

/* The room that text_quote_json needs for `bytes` of text. */
#define JSON_BYTES(bytes) (6 * (bytes) + 3)

/* Writes `text` as a JSON string, with its quotes. Returns `json`. */
char *text_quote_json(char *json, const char *text);

#endif
