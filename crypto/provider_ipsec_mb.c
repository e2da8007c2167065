/* intel-ipsec-mb is loaded at run time, so that one build also runs on hosts that lack it. */
#include "crypto/provider.h"

#ifdef MCCL_HAVE_IPSEC_MB

#include <dlfcn.h>
#include <intel-ipsec-mb.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "crypto/keys.h"
#include "crypto/x86_features.h"

/* A host may have another release than the build had. From 1.3 to 2.0 the functions used here are
 * the same, and only the size of an expanded key differs. */
enum {
  OLDEST_KNOWN = IMB_VERSION(1, 3, 0),
  NEWEST_KNOWN = IMB_VERSION(2, 0, 255),
  LARGEST_KNOWN_KEY = 1264,
  KEY_BYTES = sizeof(struct gcm_key_data) > LARGEST_KNOWN_KEY ? sizeof(struct gcm_key_data)
                                                              : LARGEST_KNOWN_KEY,
};

/* The library's implementations, the fastest first. No release has all of them. Its own manager
 * would choose one for all its algorithms at once: it passes over VAES where GFNI is missing, as on
 * Zen 3, and dies with SIGILL where the system has turned AVX off. */
static const struct implementation {
  const char *suffix, *instructions;
  unsigned needs;
} implementations[] = {
    {"vaes_avx512", "VAES and AVX-512", X86_VAES | X86_AVX512},
    {"vaes_avx2", "VAES and AVX2", X86_VAES | X86_AVX2},
    {"avx512", "AVX-512", X86_AVX512},
    {"avx_gen4", "AVX2", X86_AVX2},
    {"avx_gen2", "AVX", X86_AVX},
    {"sse", "SSE", X86_AES},
};

/* These functions keep no state. */
static struct {
  aes_gcm_pre_t expand;
  aes_gcm_enc_dec_t encrypt, decrypt;
} gcm;

static void *ipsec_create(const uint8_t key[AEAD_KEY_BYTES]) {
  enum { ALIGNMENT = 64 }; /* the header states it only where LINUX is defined */
  void *expanded;
  if (posix_memalign(&expanded, ALIGNMENT, KEY_BYTES)) return NULL;
  gcm.expand(key, expanded);
  return expanded;
}

static void ipsec_destroy(void *key) {
  keys_wipe(key, KEY_BYTES);
  free(key);
}

static bool ipsec_seal(void *key, const uint8_t *nonce, const uint8_t *header, size_t header_size,
                       const uint8_t *plain, size_t size, uint8_t *sealed) {
  struct gcm_context_data context;
  gcm.encrypt(key, &context, sealed, plain, size, nonce, header, header_size, sealed + size,
              AEAD_TAG_BYTES);
  return true;
}

static bool ipsec_open(void *key, const uint8_t *nonce, const uint8_t *header, size_t header_size,
                       const uint8_t *sealed, size_t size, uint8_t *plain) {
  /* The library writes no tag if it refuses an argument, so start from a tag that cannot match. */
  uint8_t tag[AEAD_TAG_BYTES] = {(uint8_t)~sealed[size]};
  struct gcm_context_data context;
  gcm.decrypt(key, &context, plain, sealed, size, nonce, header, header_size, tag, sizeof tag);
  return keys_equal(tag, sealed + size, sizeof tag);
}

static char name[64];
static struct provider provider = {.name = name,
                                   .create = ipsec_create,
                                   .destroy = ipsec_destroy,
                                   .seal = ipsec_seal,
                                   .open = ipsec_open};

static void *find_function(void *library, const char *verb, const struct implementation *code) {
  char symbol[64];
  snprintf(symbol, sizeof symbol, "aes_gcm_%s_256_%s", verb, code->suffix);
  return dlsym(library, symbol);
}

static bool choose_functions(void *library) {
  __typeof__(imb_get_version) *get_version = dlsym(library, "imb_get_version");
  unsigned version = get_version ? get_version() : 0, features = x86_features();
  bool matches_header = version >> 8 == IMB_VERSION_NUM >> 8;
  if (!matches_header && (version < OLDEST_KNOWN || version > NEWEST_KNOWN)) return false;

  for (size_t i = 0; i < sizeof implementations / sizeof *implementations; i++) {
    const struct implementation *code = &implementations[i];
    if ((features & code->needs) != code->needs) continue;
    gcm.encrypt = find_function(library, "enc", code);
    gcm.decrypt = find_function(library, "dec", code);
    gcm.expand = gcm.encrypt && gcm.decrypt ? find_function(library, "pre", code) : NULL;
    if (!gcm.expand) continue;
    provider.uses_vaes = code->needs & X86_VAES;
    snprintf(name, sizeof name, "intel-ipsec-mb %u.%u, with %s", version >> 16, version >> 8 & 0xff,
             code->instructions);
    return true;
  }
  return false;
}

/* Takes the newest release that is present. */
static void load(void) {
  int newest = (IMB_VERSION_NUM > NEWEST_KNOWN ? IMB_VERSION_NUM : NEWEST_KNOWN) >> 16;
  for (int major = newest; major >= OLDEST_KNOWN >> 16; major--) {
    char file[32];
    snprintf(file, sizeof file, "libIPSec_MB.so.%d", major);
    void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    if (!library) continue;
    if (choose_functions(library)) return;
    dlclose(library);
  }
}

const struct provider *provider_ipsec_mb(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load);
  return gcm.expand ? &provider : NULL;
}

#else

const struct provider *provider_ipsec_mb(void) { return NULL; }

#endif
