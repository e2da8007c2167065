#include "mccl/base/text.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum { REPLACEMENT = 0xfffd };

/* Reads one character and returns its length. A byte that is not UTF-8 has length 1, and sets
 * `*code` to -1. The C library's decoder would depend on the program's locale. */
static int decode(const char *text, int32_t *code) {
  static const int32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
  const unsigned char *bytes = (const unsigned char *)text;
  int length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : bytes[0] >= 0xc0 ? 2 : 1;
  bool valid = bytes[0] < 0x80 || (length > 1 && bytes[0] < 0xf8);
  int32_t value = length == 1 ? bytes[0] : bytes[0] & (0x7f >> length);
  for (int i = 1; i < length && valid; i++) {
    valid = (bytes[i] & 0xc0) == 0x80;
    value = value << 6 | (bytes[i] & 0x3f);
  }
  valid =
      valid && value >= least[length] && value <= 0x10ffff && (value < 0xd800 || value > 0xdfff);
  *code = valid ? value : -1;
  return valid ? length : 1;
}

static bool is_printable(int32_t code) { return code >= ' ' && (code < 0x7f || code > 0x9f); }

char *text_make_printable(char *text) {
  for (char *at = text; *at;) {
    int32_t code;
    for (int left = decode(at, &code); left > 0; left--, at++)
      if (!is_printable(code)) *at = '?';
  }
  return text;
}

char *text_quote_json(char *json, const char *text) {
  char *out = json;
  *out++ = '"';
  while (*text) {
    int32_t code;
    int length = decode(text, &code);
    if (code == '"' || code == '\\') *out++ = '\\';
    for (int i = 0; i < length && is_printable(code); i++) *out++ = text[i];
    if (!is_printable(code)) out += sprintf(out, "\\u%04x", code < 0 ? REPLACEMENT : code);
    text += length;
  }
  *out++ = '"';
  *out = '\0';
  return json;
}
