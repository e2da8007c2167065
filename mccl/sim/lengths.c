#include "mccl/sim/lengths.h"

#include <sys/mman.h>

#include "crypto/aead.h"
#include "mccl/kernels/reduce.h"
#include "mccl/sim/datagram.h"

static char *buffers;
static size_t buffers_bytes;
static const void *latest_sum; /* the result of the reduction that was skipped last */

char *lengths_begin(size_t bytes) {
  buffers =
      mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  REQUIRE(buffers != MAP_FAILED, "no address space for buffers of %zu bytes", bytes);
  buffers_bytes = bytes;
  return buffers;
}

static bool is_in_buffers(const void *address) {
  return (uintptr_t)address - (uintptr_t)buffers < buffers_bytes;
}

/* ---- The linker sends the library's calls of these functions here. ---- */

#define WRAP(name)                                                                                 \
  __typeof__(name) real_##name __asm__("__real_" #name);                                           \
  __typeof__(name) wrapped_##name __asm__("__wrap_" #name)

WRAP(memcpy);
WRAP(reduce_copy_streaming);
WRAP(reduce_copy_twice);
WRAP(reduce_find);

void *wrapped_memcpy(void *to, const void *from, size_t bytes) {
  bool is_payload = is_in_buffers(to) || is_in_buffers(from) ||
                    (from == latest_sum && bytes > PORT_MIN_DATAGRAM_BYTES);
  return is_payload ? to : real_memcpy(to, from, bytes);
}

void wrapped_reduce_copy_streaming(void *to, const void *from, size_t bytes) {
  if (!buffers) real_reduce_copy_streaming(to, from, bytes);
}

void wrapped_reduce_copy_twice(void *first, void *second, const void *from, size_t bytes,
                               bool streaming) {
  if (!buffers) real_reduce_copy_twice(first, second, from, bytes, streaming);
}

static void skip_reduction(const struct reduce_job *job) { latest_sum = job->result; }

/* The size of the accumulator stays, since the lengths of messages depend on it. */
const struct reduce_kernel *wrapped_reduce_find(mcclDataType_t type, mcclRedOp_t op) {
  static struct reduce_kernel by_accumulator[sizeof(__int128) + 1];
  const struct reduce_kernel *real = real_reduce_find(type, op);
  if (!real || !buffers) return real;
  REQUIRE(real->accumulator_bytes <= sizeof(__int128), "an accumulator is too wide");
  by_accumulator[real->accumulator_bytes] =
      (struct reduce_kernel){skip_reduction, real->accumulator_bytes};
  return &by_accumulator[real->accumulator_bytes];
}

/* ---- These replace crypto/aead.c. ---- */

struct aead {
  char unused;
};

bool aead_available(enum aead_provider provider) {
  (void)provider;
  return true;
}

struct aead_report aead_report(enum aead_provider provider) {
  (void)provider;
  return (struct aead_report){.library = "none"};
}

uint64_t aead_generation(void) { return 1; }

struct aead *aead_create(enum aead_provider provider, const uint8_t key[AEAD_KEY_BYTES]) {
  (void)provider, (void)key;
  static struct aead plain;
  return &plain;
}

void aead_destroy(struct aead *aead) { (void)aead; }

static bool copy_body(void *to, const void *from, size_t header_size, size_t size) {
  size_t whole = header_size + size + AEAD_TAG_BYTES;
  size_t kept = buffers ? whole - datagram_omitted_bytes(whole) : whole;
  if (to != from) real_memcpy(to, from, kept - header_size - AEAD_TAG_BYTES);
  return true;
}

bool aead_seal(struct aead *aead, const uint8_t nonce[AEAD_NONCE_BYTES], const void *header,
               size_t header_size, const void *plain, size_t size, void *sealed) {
  (void)aead, (void)nonce, (void)header;
  return copy_body(sealed, plain, header_size, size);
}

bool aead_open(struct aead *aead, const uint8_t nonce[AEAD_NONCE_BYTES], const void *header,
               size_t header_size, const void *sealed, size_t size, void *plain) {
  (void)aead, (void)nonce, (void)header;
  return copy_body(plain, sealed, header_size, size);
}
