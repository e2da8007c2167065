#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <openssl/ssl.h>
#include <openssl/x509.h>
#include <string.h>

#include "crypto/handshake.h"

static const struct secret key = {{1}}, other_key = {{2}};
static const struct job_id job = {{1}}, other_job = {{2}};
static const char plaintext[] = "the secret of the communicator";

struct pair {
  struct handshake *client, *server;
};

static void carry(struct handshake *from, struct handshake *to, size_t chunk_bytes) {
  const void *bytes;
  for (size_t size; (size = handshake_output(from, &bytes)) > 0;) {
    if (size > chunk_bytes) size = chunk_bytes;
    handshake_feed(to, bytes, size);
    handshake_output_sent(from, size);
  }
}

static struct pair shake_as(const struct secret *client_key, const struct job_id *client_job,
                            const struct job_id *server_job, size_t chunk_bytes) {
  struct pair pair = {handshake_new(HANDSHAKE_CLIENT, client_key, client_job),
                      handshake_new(HANDSHAKE_SERVER, &key, server_job)};
  carry(pair.client, pair.server, chunk_bytes);
  carry(pair.server, pair.client, chunk_bytes);
  carry(pair.client, pair.server, chunk_bytes);
  return pair;
}

static struct pair shake(const struct secret *client_key, size_t chunk_bytes) {
  return shake_as(client_key, &job, &job, chunk_bytes);
}

static void end_in(struct pair pair, enum handshake_state client, enum handshake_state server) {
  assert_int_equal(handshake_state(pair.client), client);
  assert_int_equal(handshake_state(pair.server), server);
  handshake_free(pair.client);
  handshake_free(pair.server);
}

static void records_are_encrypted_and_may_come_a_byte_at_a_time(void **state) {
  (void)state;
  struct pair pair = shake(&key, 1);
  handshake_write(pair.server, plaintext, sizeof plaintext);
  const void *wire;
  size_t size = handshake_output(pair.server, &wire);
  assert_null(memmem(wire, size, plaintext, 8));
  carry(pair.server, pair.client, 1);
  char read[100];
  assert_int_equal(handshake_read(pair.client, read, sizeof read), sizeof plaintext);
  assert_string_equal(read, plaintext);
  end_in(pair, HANDSHAKE_DONE, HANDSHAKE_DONE);
}

static void both_ends_recognise_a_wrong_key(void **state) {
  (void)state;
  end_in(shake(&other_key, SIZE_MAX), HANDSHAKE_WRONG_KEY, HANDSHAKE_WRONG_KEY);
}

static void another_job_is_turned_away_whatever_its_key(void **state) {
  (void)state;
  end_in(shake_as(&key, &other_job, &job, SIZE_MAX), HANDSHAKE_BROKEN, HANDSHAKE_OTHER_JOB);
  end_in(shake_as(&other_key, &other_job, &job, SIZE_MAX), HANDSHAKE_BROKEN, HANDSHAKE_OTHER_JOB);
  end_in(shake_as(&other_key, &job, NULL, SIZE_MAX), HANDSHAKE_BROKEN, HANDSHAKE_OTHER_JOB);
}

static void a_client_without_a_job_is_admitted_as_such(void **state) {
  (void)state;
  struct pair pair = shake_as(&key, NULL, &job, SIZE_MAX);
  assert_false(handshake_has_job(pair.server));
  end_in(pair, HANDSHAKE_DONE, HANDSHAKE_DONE);
}

static void a_job_id_that_was_changed_on_its_way_is_refused(void **state) {
  (void)state;
  struct pair pair = {handshake_new(HANDSHAKE_CLIENT, &key, &other_job),
                      handshake_new(HANDSHAKE_SERVER, &key, &job)};
  const void *hello;
  size_t size = handshake_output(pair.client, &hello);
  char *identity = memmem(hello, size, "mccl\2", 5);
  assert_non_null(identity);
  identity[4] = 1;
  handshake_feed(pair.server, hello, size);
  end_in(pair, HANDSHAKE_PENDING, HANDSHAKE_WRONG_KEY);
}

static void a_replayed_record_is_final(void **state) {
  (void)state;
  struct pair pair = shake(&key, SIZE_MAX);
  handshake_write(pair.client, plaintext, sizeof plaintext);
  const void *wire;
  size_t size = handshake_output(pair.client, &wire);
  char read[100];
  for (int time = 0; time < 2; time++) {
    handshake_feed(pair.server, wire, size);
    assert_int_equal(handshake_read(pair.server, read, sizeof read), time ? 0 : sizeof plaintext);
  }
  end_in(pair, HANDSHAKE_DONE, HANDSHAKE_BROKEN);
}

static void junk_is_not_taken_for_a_wrong_key(void **state) {
  (void)state;
  struct pair pair = {handshake_new(HANDSHAKE_CLIENT, &key, NULL),
                      handshake_new(HANDSHAKE_SERVER, &key, NULL)};
  handshake_feed(pair.client, plaintext, sizeof plaintext);
  handshake_feed(pair.server, plaintext, sizeof plaintext);
  end_in(pair, HANDSHAKE_BROKEN, HANDSHAKE_BROKEN);
}

static SSL *server_with_certificate(void) {
  EVP_PKEY *private_key = EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
  X509 *certificate = X509_new();
  X509_set_pubkey(certificate, private_key);
  X509_gmtime_adj(X509_getm_notBefore(certificate), 0);
  X509_gmtime_adj(X509_getm_notAfter(certificate), 60);
  assert_true(X509_sign(certificate, private_key, EVP_sha256()));
  SSL_CTX *context = SSL_CTX_new(TLS_server_method());
  assert_true(SSL_CTX_use_cert_and_key(context, certificate, private_key, NULL, 1));
  SSL *server = SSL_new(context);
  SSL_set_bio(server, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  SSL_CTX_free(context);
  X509_free(certificate);
  EVP_PKEY_free(private_key);
  return server;
}

static void a_certificate_is_no_substitute_for_the_key(void **state) {
  (void)state;
  struct handshake *client = handshake_new(HANDSHAKE_CLIENT, &key, NULL);
  SSL *server = server_with_certificate();
  const void *hello;
  int size = (int)handshake_output(client, &hello);
  BIO_write(SSL_get_rbio(server), hello, size);
  assert_int_equal(SSL_get_error(server, SSL_accept(server)), SSL_ERROR_WANT_READ);
  char answer[4096];
  handshake_feed(client, answer, (size_t)BIO_read(SSL_get_wbio(server), answer, sizeof answer));
  assert_int_equal(handshake_state(client), HANDSHAKE_BROKEN);
  SSL_free(server);
  handshake_free(client);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(records_are_encrypted_and_may_come_a_byte_at_a_time),
      cmocka_unit_test(both_ends_recognise_a_wrong_key),
      cmocka_unit_test(another_job_is_turned_away_whatever_its_key),
      cmocka_unit_test(a_client_without_a_job_is_admitted_as_such),
      cmocka_unit_test(a_job_id_that_was_changed_on_its_way_is_refused),
      cmocka_unit_test(a_replayed_record_is_final),
      cmocka_unit_test(junk_is_not_taken_for_a_wrong_key),
      cmocka_unit_test(a_certificate_is_no_substitute_for_the_key),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
