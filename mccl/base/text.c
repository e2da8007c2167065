#include "mccl/base/text.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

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

/* Takes `before` off the start of the range and `after` off its end, if both are there. */
static bool strip(const char **start, const char **end, const char *before, const char *after) {
  size_t head = strlen(before), tail = strlen(after);
  if ((size_t)(*end - *start) < head + tail || memcmp(*start, before, head) != 0 ||
      memcmp(*end - tail, after, tail) != 0)
    return false;
  *start += head;
  *end -= tail;
  return true;
}

bool text_trim(char *copy, size_t capacity, const char *text) {
  /* The last three are the no-break space, the zero-width space and the byte order mark. */
  static const char *const blanks[] = {" ", "\t", "\r", "\n", "\u00a0", "\u200b", "\ufeff"};
  static const char *const quotes[][2] = {
      {"\"", "\""}, {"'", "'"}, {"\u201c", "\u201d"}, {"\u2018", "\u2019"}};
  const char *end = text + strlen(text);
  for (ptrdiff_t length = -1; length != end - text;) {
    length = end - text;
    for (size_t i = 0; i < sizeof blanks / sizeof *blanks; i++) {
      strip(&text, &end, blanks[i], "");
      strip(&text, &end, "", blanks[i]);
    }
    for (size_t i = 0; i < sizeof quotes / sizeof *quotes; i++)
      strip(&text, &end, quotes[i][0], quotes[i][1]);
  }
  bool fits = (size_t)(end - text) < capacity;
  size_t length = fits ? (size_t)(end - text) : 0;
  memcpy(copy, text, length);
  copy[length] = '\0';
  return fits;
}

void text_append(char *text, size_t capacity, const char *format, ...) {
  size_t used = strlen(text);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text + used, capacity - used, format, arguments);
  va_end(arguments);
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
