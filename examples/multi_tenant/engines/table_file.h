/* The file behind the engine table: its format, and how it is made, found and checked. */
#ifndef ENGINES_TABLE_FILE_H
#define ENGINES_TABLE_FILE_H

#include <stdatomic.h>

#include "engines/error.h"
#include "engines/policy.h"

#define TABLE_MAGIC UINT64_C(0x73656e69676e656d)
enum { TABLE_VERSION = 2, DEMAND_WORDS = sizeof(struct demand) / sizeof(uint64_t) };

/* A token names one tenant for ever: 46 random bits, and a 16-bit checksum. Zeros and random data
 * are therefore neither a token nor VACANT. */
#define VACANT UINT64_C(0x7661636174656421)

static inline uint64_t token_from(uint64_t random) {
  uint64_t name = random >> 18;
  return name << 16 | ((name + 1) * UINT64_C(0x9e3779b97f4a7c15)) >> 48;
}

static inline bool token_is_valid(uint64_t word) {
  return word == VACANT || word == token_from(word >> 16 << 18);
}

struct slot {
  _Alignas(64) _Atomic uint64_t token;
  _Atomic uint32_t wake_count; /* a futex */
  _Atomic int64_t expires_ns;  /* of the demand; 0 if there is none */
  _Atomic uint64_t demand[DEMAND_WORDS];
};

/* Every change of ownership is one compare-and-swap, so there is no lock for a stopped tenant to
 * hold, and no half-made update for a killed one to leave. */
struct table_file {
  uint64_t magic, version;
  _Atomic uint64_t listeners; /* a bit for each slot that waits for the next release */
  struct slot slots[MAX_TENANTS];
  _Atomic uint64_t owners[MAX_ENGINES]; /* tokens */
};

/* Opens the table at `path`, and makes it if there is none. NULL means this user's table for the
 * host. Refuses one that is damaged, or that another user could have written. The caller closes. */
mcclResult_t table_file_open(const char *path, int *fd);

/* Makes a table with no name, for this process and those that it forks. */
mcclResult_t table_file_private(int *fd);

mcclResult_t table_file_damaged(const char *how);

#endif
