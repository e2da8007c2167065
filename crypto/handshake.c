#include "crypto/handshake.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define IDENTITY_PREFIX "mccl"
enum { PREFIX_BYTES = sizeof IDENTITY_PREFIX - 1 };
enum { SECURITY_LEVEL = 3 }; /* OpenSSL's number for 128 bits */

struct handshake {
  SSL *ssl;
  enum handshake_state state;
  unsigned long error; /* OpenSSL's code, after a failure */
  struct secret key;
  unsigned char identity[PREFIX_BYTES + sizeof(struct job_id)];
  bool has_job, saw_other_job;
};

static const unsigned char suite_code[] = {0x13, 0x02};

/* A context costs as much as several handshakes, so the process keeps one. */
static SSL_CTX *context;
static unsigned long context_error;
static pthread_once_t context_once = PTHREAD_ONCE_INIT;

static SSL_SESSION *session_with_key(SSL *ssl) {
  const struct handshake *handshake = SSL_get_app_data(ssl);
  const SSL_CIPHER *suite = SSL_CIPHER_find(ssl, suite_code);
  SSL_SESSION *session = SSL_SESSION_new();
  if (suite && session &&
      SSL_SESSION_set1_master_key(session, handshake->key.bytes, SECRET_BYTES) &&
      SSL_SESSION_set_cipher(session, suite) &&
      SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION))
    return session;
  SSL_SESSION_free(session);
  return NULL;
}

static int offer_key(SSL *ssl, const EVP_MD *digest, const unsigned char **identity, size_t *size,
                     SSL_SESSION **session) {
  (void)digest;
  const struct handshake *handshake = SSL_get_app_data(ssl);
  *identity = handshake->identity;
  *size = handshake->has_job ? sizeof handshake->identity : PREFIX_BYTES;
  *session = session_with_key(ssl);
  return *session != NULL;
}

/* Without a session, the handshake ends in the alert handshake_failure. Release 0.1 makes this
 * callback fail instead, which gives internal_error, and so a client can tell the two apart. */
static int find_key(SSL *ssl, const unsigned char *identity, size_t size, SSL_SESSION **session) {
  struct handshake *handshake = SSL_get_app_data(ssl);
  handshake->has_job = size == sizeof handshake->identity;
  bool ours = (handshake->has_job || size == PREFIX_BYTES) &&
              memcmp(identity, handshake->identity, size) == 0;
  handshake->saw_other_job = handshake->has_job && !ours;
  *session = ours ? session_with_key(ssl) : NULL;
  return !ours || *session != NULL;
}

static void make_context(void) {
  SSL_CTX *made = SSL_CTX_new(TLS_method());
  if (!made || !SSL_CTX_set_min_proto_version(made, TLS1_3_VERSION) ||
      !SSL_CTX_set_max_proto_version(made, TLS1_3_VERSION) ||
      !SSL_CTX_set_ciphersuites(made, "TLS_AES_256_GCM_SHA384") ||
      !(SSL_CTX_set1_groups_list(made, "X25519:P-256") ||
        SSL_CTX_set1_groups_list(made, "P-256")) ||
      !SSL_CTX_set_num_tickets(made, 0) || !SSL_CTX_set_max_early_data(made, 0)) {
    context_error = ERR_peek_error();
    ERR_clear_error();
    SSL_CTX_free(made);
    return;
  }
  /* The system's openssl.cnf is written for other programs. It may turn off TLS 1.3, allow a
   * handshake without ECDHE, ask for certificates or rule out these groups, and hosts with
   * different files must still agree. */
  SSL_CTX_clear_options(made, UINT64_MAX);
  SSL_CTX_set_verify(made, SSL_VERIFY_NONE, NULL);
  SSL_CTX_set_security_level(made, SECURITY_LEVEL);
  SSL_CTX_set_options(made, SSL_OP_NO_TICKET | SSL_OP_NO_COMPRESSION);
  SSL_CTX_set_session_cache_mode(made, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_mode(made, SSL_MODE_RELEASE_BUFFERS);
  SSL_CTX_set_psk_use_session_callback(made, offer_key);
  SSL_CTX_set_psk_find_session_callback(made, find_key);
  context = made;
}

static enum handshake_state reason_for_refusal(const struct handshake *handshake) {
  if (handshake->saw_other_job) return HANDSHAKE_OTHER_JOB;
  switch (ERR_GET_REASON(handshake->error)) {
  /* OpenSSL's versions differ in the alert with which they answer a wrong binder. */
  case SSL_R_BINDER_DOES_NOT_VERIFY:
  case SSL_R_TLSV1_ALERT_DECRYPT_ERROR:
  case SSL_R_SSLV3_ALERT_ILLEGAL_PARAMETER: return HANDSHAKE_WRONG_KEY;
  case SSL_R_TLSV1_ALERT_INTERNAL_ERROR: return HANDSHAKE_NO_JOBS;
  default: return HANDSHAKE_BROKEN;
  }
}

/* Updates the state after an OpenSSL call that did not succeed. */
static void note_failure(struct handshake *handshake, int returned) {
  if (SSL_get_error(handshake->ssl, returned) == SSL_ERROR_WANT_READ) return;
  handshake->error = ERR_peek_error();
  handshake->state =
      handshake->state == HANDSHAKE_PENDING ? reason_for_refusal(handshake) : HANDSHAKE_BROKEN;
  ERR_clear_error();
}

static void advance(struct handshake *handshake) {
  ERR_clear_error();
  int returned = SSL_do_handshake(handshake->ssl);
  if (returned != 1) {
    note_failure(handshake, returned);
    return;
  }
  /* A server could finish the handshake with a certificate, which does not prove that it has the
   * key. */
  handshake->state = SSL_session_reused(handshake->ssl) ? HANDSHAKE_DONE : HANDSHAKE_BROKEN;
}

struct handshake *handshake_new(enum handshake_role role, const struct secret *key,
                                const struct job_id *job) {
  pthread_once(&context_once, make_context);
  struct handshake *handshake = context ? calloc(1, sizeof *handshake) : NULL;
  if (!handshake) return NULL;
  handshake->key = *key;
  memcpy(handshake->identity, IDENTITY_PREFIX, PREFIX_BYTES);
  handshake->has_job = job && memcmp(job, &(struct job_id){0}, sizeof *job) != 0;
  if (job) memcpy(handshake->identity + PREFIX_BYTES, job, sizeof *job);
  SSL *ssl = handshake->ssl = SSL_new(context);
  if (ssl) SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  if (!ssl || !SSL_get_rbio(ssl) || !SSL_get_wbio(ssl) || !SSL_set_app_data(ssl, handshake)) {
    handshake_free(handshake);
    return NULL;
  }
  if (role == HANDSHAKE_SERVER) {
    SSL_set_accept_state(ssl);
  } else {
    SSL_set_connect_state(ssl);
    advance(handshake);
  }
  return handshake;
}

void handshake_free(struct handshake *handshake) {
  if (!handshake) return;
  SSL_free(handshake->ssl);
  keys_wipe(handshake, sizeof *handshake);
  free(handshake);
}

enum handshake_state handshake_state(const struct handshake *handshake) { return handshake->state; }

bool handshake_has_job(const struct handshake *handshake) { return handshake->has_job; }

void handshake_feed(struct handshake *handshake, const void *bytes, size_t size) {
  if (size == 0 || handshake->state > HANDSHAKE_DONE) return;
  size_t taken;
  if (!BIO_write_ex(SSL_get_rbio(handshake->ssl), bytes, size, &taken))
    handshake->state = HANDSHAKE_BROKEN;
  if (handshake->state == HANDSHAKE_PENDING) advance(handshake);
}

size_t handshake_output(struct handshake *handshake, const void **bytes) {
  char *start = NULL;
  long size = BIO_get_mem_data(SSL_get_wbio(handshake->ssl), &start);
  *bytes = start;
  return size > 0 ? (size_t)size : 0;
}

void handshake_output_sent(struct handshake *handshake, size_t size) {
  char discarded[4096];
  for (size_t taken; size > 0; size -= taken) {
    size_t step = size < sizeof discarded ? size : sizeof discarded;
    if (!BIO_read_ex(SSL_get_wbio(handshake->ssl), discarded, step, &taken)) return;
  }
}

size_t handshake_read(struct handshake *handshake, void *bytes, size_t capacity) {
  size_t size = 0;
  if (handshake->state != HANDSHAKE_DONE) return 0;
  ERR_clear_error();
  if (SSL_read_ex(handshake->ssl, bytes, capacity, &size)) return size;
  note_failure(handshake, 0);
  return 0;
}

void handshake_write(struct handshake *handshake, const void *bytes, size_t size) {
  size_t written;
  if (handshake->state != HANDSHAKE_DONE) return;
  if (SSL_write_ex(handshake->ssl, bytes, size, &written)) return;
  handshake->state = HANDSHAKE_BROKEN;
  ERR_clear_error();
}

static const char *self_test_fault;

static void carry(struct handshake *from, struct handshake *to) {
  const void *bytes;
  size_t size = handshake_output(from, &bytes);
  handshake_feed(to, bytes, size);
  handshake_output_sent(from, size);
}

static void run_self_test(void) {
  static const struct secret key = {{1}};
  struct handshake *client = handshake_new(HANDSHAKE_CLIENT, &key, NULL);
  struct handshake *server = handshake_new(HANDSHAKE_SERVER, &key, NULL);
  bool passed = client && server;
  unsigned long error = context_error;
  if (passed) {
    carry(client, server);
    carry(server, client);
    carry(client, server);
    passed = client->state == HANDSHAKE_DONE && server->state == HANDSHAKE_DONE;
    error = server->error ? server->error : client->error;
  }
  const char *reason = passed ? NULL : ERR_reason_error_string(error);
  if (!passed) self_test_fault = reason ? reason : "no reason given";
  handshake_free(client);
  handshake_free(server);
}

const char *handshake_self_test(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, run_self_test);
  return self_test_fault;
}
