/* Test vectors are published in hexadecimal. */
#ifndef TESTS_UNIT_HEX_H
#define TESTS_UNIT_HEX_H

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

struct bytes {
  uint8_t data[128];
  size_t size;
};

static inline struct bytes from_hex(const char *text) {
  struct bytes bytes = {.size = strlen(text) / 2};
  for (size_t i = 0; i < bytes.size && i < sizeof bytes.data; i++)
    bytes.data[i] = (uint8_t)strtoul((char[]){text[2 * i], text[2 * i + 1], 0}, NULL, 16);
  return bytes;
}

#endif
