#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <openssl/evp.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "crypto/aead.h"
#include "tests/unit/hex.h"

static const uint8_t key[AEAD_KEY_BYTES] = {1, 2, 3}, nonce[AEAD_NONCE_BYTES] = {4, 5, 6};

/* From NIST CAVP's gcmEncryptExtIV256.rsp. `sealed` is the ciphertext and then the tag. */
static const struct {
  const char *key, *nonce, *header, *plain, *sealed;
} vectors[] = {
    {"b52c505a37d78eda5dd34f20c22540ea1b58963cf8e5bf8ffa85f9f2492505b4", "516c33929df5a3284ff463d7",
     "", "", "bdc1ac884d332457a1d2664f168c76f0"},
    {"78dc4e0aaf52d935c3c01eea57428f00ca1fd475f5da86a49c8dd73d68c8e223", "d79cf22d504cc793c3fb6c8a",
     "b96baa8c1c75a671bfb2d08d06be5f36", "", "3e5d486aa2e30b22e040b85723a06e76"},
    {"31bdadd96698c204aa9ce1448ea94ae1fb4a9a0b3c9d773b51bb1822666b8f22", "0d18e06c7c725ac9e362e1ce",
     "", "2db5168e932556f8089a0622981d017d",
     "fa4362189661d163fcd6a56d8bf0405ad636ac1bbedd5cc3ee727dc2ab4a9489"},
    {"92e11dcdaa866f5ce790fd24501f92509aacf4cb8b1339d50c9c1240935dd08b", "ac93a1a6145299bde902f21a",
     "1e0889016f67601c8ebea4943bc23ad6", "2d71bcfa914e4ac045b2aa60955fad24",
     "8995ae2e6df3dbf96fac7b7137bae67feca5aa77d51d4a0a14d9c51e1da474ab"},
};

static enum aead_provider provider_or_skip(void **state) {
  enum aead_provider provider = *(enum aead_provider *)*state;
  if (!aead_available(provider)) skip();
  return provider;
}

static void matches_nist_vectors(void **state) {
  enum aead_provider provider = provider_or_skip(state);
  for (size_t i = 0; i < sizeof vectors / sizeof *vectors; i++) {
    struct bytes secret = from_hex(vectors[i].key), iv = from_hex(vectors[i].nonce);
    struct bytes header = from_hex(vectors[i].header), plain = from_hex(vectors[i].plain);
    struct bytes sealed = from_hex(vectors[i].sealed), out;
    struct aead *aead = aead_create(provider, secret.data);
    assert_true(
        aead_seal(aead, iv.data, header.data, header.size, plain.data, plain.size, out.data));
    assert_memory_equal(out.data, sealed.data, sealed.size);
    assert_true(
        aead_open(aead, iv.data, header.data, header.size, sealed.data, plain.size, out.data));
    assert_memory_equal(out.data, plain.data, plain.size);
    aead_destroy(aead);
  }
}

static void refuses_every_flipped_bit_and_carries_on(void **state) {
  struct {
    uint8_t nonce[AEAD_NONCE_BYTES], header[32], sealed[41 + AEAD_TAG_BYTES];
  } packet = {0};
  uint8_t plain[41] = {7}, *bits = (uint8_t *)&packet;
  struct aead *aead = aead_create(provider_or_skip(state), key);
  assert_true(aead_seal(aead, packet.nonce, packet.header, 32, plain, 41, packet.sealed));
  for (size_t bit = 0; bit < 8 * sizeof packet; bit++) {
    bits[bit / 8] ^= 1 << bit % 8;
    assert_false(aead_open(aead, packet.nonce, packet.header, 32, packet.sealed, 41, plain));
    bits[bit / 8] ^= 1 << bit % 8;
    assert_true(aead_open(aead, packet.nonce, packet.header, 32, packet.sealed, 41, plain));
  }
  aead_destroy(aead);
}

static void takes_null_for_what_is_empty(void **state) {
  struct aead *aead = aead_create(provider_or_skip(state), key);
  uint8_t tag[AEAD_TAG_BYTES] = {0};
  assert_false(aead_open(aead, nonce, NULL, 0, tag, 0, NULL));
  assert_true(aead_seal(aead, nonce, NULL, 0, NULL, 0, tag));
  assert_true(aead_open(aead, nonce, NULL, 0, tag, 0, NULL));
  aead_destroy(aead);
}

static bool seals(struct aead *aead) {
  uint8_t tag[AEAD_TAG_BYTES];
  return aead_seal(aead, nonce, NULL, 0, NULL, 0, tag);
}

static void a_forked_child_seals_only_with_its_own_ciphers(void **state) {
  enum aead_provider provider = provider_or_skip(state);
  struct aead *inherited = aead_create(provider, key);
  for (int handlers = 0; handlers < 2; handlers++) {
    pid_t child = handlers ? fork() : (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    if (child == 0)
      _exit(seals(inherited) || !seals(aead_create(provider, key)) || seals(inherited));
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
  }
  assert_true(seals(inherited));
  aead_destroy(inherited);
}

static void pass_between(struct aead *sealer, struct aead *opener, size_t size) {
  static uint8_t plain[1 << 16], wire[sizeof plain + 64], opened[sizeof plain + 64];
  uint8_t *sealed = wire + size % 16;
  size_t header_size = size % 67;
  for (size_t i = 0; i < size; i++) plain[i] = (uint8_t)(i * 31 + size);
  memcpy(sealed, plain, size);
  sealed[size + AEAD_TAG_BYTES] = opened[size] = 0xA5;
  assert_true(aead_seal(sealer, nonce, plain, header_size, sealed, size, sealed));
  assert_true(aead_open(opener, nonce, plain, header_size, sealed, size, opened));
  assert_memory_equal(opened, plain, size);
  assert_int_equal(sealed[size + AEAD_TAG_BYTES], 0xA5);
  assert_int_equal(opened[size], 0xA5);
}

static void each_opens_what_the_other_sealed(void **state) {
  struct aead *ipsec_mb = aead_create(provider_or_skip(state), key);
  struct aead *openssl = aead_create(AEAD_OPENSSL, key);
  for (size_t size = 0; size < 1 << 16; size += size < 1600 ? 1 : 997) {
    pass_between(ipsec_mb, openssl, size);
    pass_between(openssl, ipsec_mb, size);
  }
  aead_destroy(ipsec_mb);
  aead_destroy(openssl);
}

static void the_default_is_openssl_only_in_fips_mode(void **state) {
  enum aead_provider ipsec_mb = provider_or_skip(state);
  int before = EVP_default_properties_is_fips_enabled(NULL);
  assert_true(EVP_default_properties_enable_fips(NULL, 1));
  const char *in_fips_mode = aead_report(AEAD_FASTEST).library;
  assert_true(aead_available(ipsec_mb)); /* for those who ask for it by name */
  assert_true(EVP_default_properties_enable_fips(NULL, before));
  assert_string_equal(in_fips_mode, "OpenSSL");
  assert_string_equal(aead_report(AEAD_FASTEST).library,
                      before ? "OpenSSL" : aead_report(ipsec_mb).library);
}

int main(void) {
  static enum aead_provider openssl = AEAD_OPENSSL, ipsec_mb = AEAD_IPSEC_MB;
#define WITH(provider, test)                                                                       \
  { #test " (" #provider ")", test, NULL, NULL, &(provider) }
#define WITH_BOTH(test) WITH(openssl, test), WITH(ipsec_mb, test)
  const struct CMUnitTest tests[] = {
      WITH_BOTH(matches_nist_vectors),
      WITH_BOTH(refuses_every_flipped_bit_and_carries_on),
      WITH_BOTH(takes_null_for_what_is_empty),
      WITH_BOTH(a_forked_child_seals_only_with_its_own_ciphers),
      WITH(ipsec_mb, the_default_is_openssl_only_in_fips_mode),
      WITH(ipsec_mb, each_opens_what_the_other_sealed),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
