/* intel-ipsec-mb is loaded at run time, so that one build also runs on hosts that lack it. */
#include "crypto/provider.h"

#ifdef MCCL_HAVE_IPSEC_MB

#include <dlfcn.h>
#include <intel-ipsec-mb.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "crypto/keys.h"

/* These are the functions that the library chose for this CPU. They need no manager and keep no
 * state. */
static struct {
  aes_gcm_pre_t expand;
  aes_gcm_enc_dec_t encrypt, decrypt;
} gcm;

#define FIND(library, function) ((__typeof__(function) *)dlsym(library, #function))

#define HAS(manager, flags) (((manager)->features & (flags)) == (flags))

/* Returns the name of the function that sets a manager up for this CPU, or NULL. The library's own
 * choice follows CPUID alone, and dies with SIGILL where the system has turned AVX off. */
static const char *choose_initialiser(const IMB_MGR *manager) {
  if (HAS(manager, IMB_CPUFLAGS_AVX512) && __builtin_cpu_supports("avx512f"))
    return "init_mb_mgr_avx512";
  bool avx = __builtin_cpu_supports("avx"), avx2 = avx && HAS(manager, IMB_CPUFLAGS_AVX2);
#ifdef IMB_CPUFLAGS_AVX /* release 2.0 dropped this code */
  /* Carry-less multiplication in 128-bit registers is slow on AMD cores, and the library's AVX2
   * code uses no wider ones before Zen 3 or in version 1.3. Its AVX code needs fewer
   * multiplications, so it is faster in those cases. */
  bool wide = HAS(manager, IMB_FEATURE_VPCLMULQDQ) && IMB_VERSION_NUM >= IMB_VERSION(1, 4, 0);
  if (avx && HAS(manager, IMB_CPUFLAGS_AVX) && (!avx2 || (__builtin_cpu_is("amd") && !wide)))
    return "init_mb_mgr_avx";
#endif
  if (avx2) return "init_mb_mgr_avx2";
  return HAS(manager, IMB_CPUFLAGS_SSE) ? "init_mb_mgr_sse" : NULL;
}

static bool choose_functions(void *library) {
  __typeof__(imb_get_version) *version = FIND(library, imb_get_version);
  __typeof__(alloc_mb_mgr) *allocate = FIND(library, alloc_mb_mgr);
  __typeof__(free_mb_mgr) *release = FIND(library, free_mb_mgr);
  if (!version || !allocate || !release) return false;
  /* The size of a key is compiled in, and only a patch release is sure to keep it. */
  if (version() >> 8 != IMB_VERSION_NUM >> 8) return false;

  IMB_MGR *manager = allocate(0);
  if (!manager) return false;
  __builtin_cpu_init();
  const char *name = choose_initialiser(manager);
  __typeof__(init_mb_mgr_sse) *initialise = name ? dlsym(library, name) : NULL;
  if (initialise) initialise(manager);
  bool usable = initialise && manager->imb_errno == 0;
  if (usable) {
    gcm.expand = manager->gcm256_pre;
    gcm.encrypt = manager->gcm256_enc;
    gcm.decrypt = manager->gcm256_dec;
  }
  release(manager);
  return usable;
}

static void load(void) {
  char name[32];
  snprintf(name, sizeof name, "libIPSec_MB.so.%d", IMB_VERSION_NUM >> 16);
  void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
  if (library && !choose_functions(library)) dlclose(library);
}

static void *ipsec_create(const uint8_t key[AEAD_KEY_BYTES]) {
  enum { ALIGNMENT = 64 }; /* the header states it only where LINUX is defined */
  void *expanded;
  if (posix_memalign(&expanded, ALIGNMENT, sizeof(struct gcm_key_data))) return NULL;
  gcm.expand(key, expanded);
  return expanded;
}

static void ipsec_destroy(void *key) {
  keys_wipe(key, sizeof(struct gcm_key_data));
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

const struct provider *provider_ipsec_mb(void) {
  static const struct provider provider = {"intel-ipsec-mb", ipsec_create, ipsec_destroy,
                                           ipsec_seal, ipsec_open};
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load);
  return gcm.expand ? &provider : NULL;
}

#else

const struct provider *provider_ipsec_mb(void) { return NULL; }

#endif
