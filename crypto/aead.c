#include "crypto/aead.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "crypto/provider.h"
#include "crypto/x86_features.h"

struct aead {
  const struct provider *provider;
  void *key;
  uint64_t generation; /* of the process that made it */
};

/* A forked child inherits keys and packet numbers, and would repeat its parent's nonces. So the
 * process's generation lives in a page that the kernel zeroes in a child, however it was forked.
 * When the child first makes a cipher of its own, it takes a number that no ancestor had. */
static _Atomic uint64_t *generation;
static _Atomic uint64_t last_generation;

static void forget_generation(void) { *generation = 0; }

static void map_generation(void) {
  void *page =
      mmap(NULL, sizeof *generation, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) return;
  generation = page;
  /* Some sandboxes refuse MADV_WIPEONFORK and some emulators ignore it, so there is a handler
   * too. */
  bool advised = madvise(page, sizeof *generation, MADV_WIPEONFORK) == 0;
  bool handled = pthread_atfork(NULL, NULL, forget_generation) == 0;
  if (!advised && !handled) generation = NULL;
}

uint64_t aead_generation(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, map_generation);
  if (!generation) return 0;
  uint64_t none = 0;
  atomic_compare_exchange_strong(generation, &none, ++last_generation);
  return *generation;
}

/* intel-ipsec-mb is the faster at every packet size, with or without VAES: OpenSSL's bulk code is
 * no better, and its interface costs several hundred nanoseconds a packet. But it knows nothing
 * of OpenSSL's FIPS mode, under which a site expects all encryption to be OpenSSL's. */
static const struct provider *find_provider(enum aead_provider choice) {
  if (choice == AEAD_OPENSSL || (choice == AEAD_FASTEST && provider_openssl_is_in_fips_mode()))
    return provider_openssl();
  const struct provider *ipsec_mb = provider_ipsec_mb();
  return ipsec_mb || choice == AEAD_IPSEC_MB ? ipsec_mb : provider_openssl();
}

bool aead_available(enum aead_provider provider) { return find_provider(provider) != NULL; }

static const char *advise(enum aead_provider choice, const struct provider *found) {
  unsigned features = x86_features();
  const struct provider *ipsec_mb = provider_ipsec_mb();
  if (!features || (choice == AEAD_FASTEST && provider_openssl_is_in_fips_mode())) return NULL;
  if (!ipsec_mb)
    return "intel-ipsec-mb 2.0 would be faster: see \"A fast cipher\" in docs/getting-started.md.";
  if (found != ipsec_mb) return "intel-ipsec-mb is present and faster: unset MCCL_CIPHER.";
  if (ipsec_mb->uses_vaes || !(features & X86_VAES)) return NULL;
  return "Release 2.0 would use this processor's VAES, and be about twice as fast: see "
         "\"A fast cipher\" in docs/getting-started.md.";
}

struct aead_report aead_report(enum aead_provider provider) {
  const struct provider *found = find_provider(provider);
  if (!found) return (struct aead_report){.library = "intel-ipsec-mb"};
  return (struct aead_report){found->name, advise(provider, found)};
}

struct aead *aead_create(enum aead_provider provider, const uint8_t key[AEAD_KEY_BYTES]) {
  struct aead *aead = malloc(sizeof *aead);
  if (!aead) return NULL;
  aead->provider = find_provider(provider);
  aead->generation = aead_generation();
  aead->key = aead->provider && aead->generation ? aead->provider->create(key) : NULL;
  if (aead->key) return aead;
  free(aead);
  return NULL;
}

void aead_destroy(struct aead *aead) {
  if (aead) aead->provider->destroy(aead->key);
  free(aead);
}

bool aead_seal(struct aead *aead, const uint8_t nonce[AEAD_NONCE_BYTES], const void *header,
               size_t header_size, const void *plain, size_t size, void *sealed) {
  if (aead->generation != atomic_load_explicit(generation, memory_order_relaxed)) return false;
  return aead->provider->seal(aead->key, nonce, header, header_size, plain, size, sealed);
}

bool aead_open(struct aead *aead, const uint8_t nonce[AEAD_NONCE_BYTES], const void *header,
               size_t header_size, const void *sealed, size_t size, void *plain) {
  return aead->provider->open(aead->key, nonce, header, header_size, sealed, size, plain);
}
