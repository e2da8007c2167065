/* TLS 1.3 with an external pre-shared key and ECDHE, and the records that follow it, over memory
 * buffers. There is one suite, TLS_AES_256_GCM_SHA384, and no certificate, ticket or early data.
 *
 * One thread at a time may use a handshake. */
#ifndef CRYPTO_HANDSHAKE_H
#define CRYPTO_HANDSHAKE_H

#include "crypto/keys.h"

enum handshake_role { HANDSHAKE_CLIENT, HANDSHAKE_SERVER };

/* The public name of a job. A client presents it as the identity of its key, which the handshake
 * authenticates. A server turns away any other job before it looks at the key. All zeros are no
 * job, which is what release 0.1 presents and expects; every server admits that if the key is
 * right. */
struct job_id {
  uint8_t bytes[16];
};

/* The states after HANDSHAKE_DONE are final. */
enum handshake_state {
  HANDSHAKE_PENDING,
  HANDSHAKE_DONE,      /* the peer has proved that it holds the key */
  HANDSHAKE_WRONG_KEY, /* the peer speaks this protocol with another key */
  HANDSHAKE_OTHER_JOB, /* on a server: the client belongs to another job */
  HANDSHAKE_NO_JOBS,   /* on a client: the server has answered a job's id as release 0.1 does */
  HANDSHAKE_BROKEN     /* anything else: junk, a forged record, no memory */
};

struct handshake;

/* Returns NULL if two handshakes in this process can complete, and otherwise OpenSSL's reason. Only
 * the first call tries. */
const char *handshake_self_test(void);

/* `job` may be NULL. Returns NULL if OpenSSL fails. A client's first output is ready at once. The
 * caller frees it. */
struct handshake *handshake_new(enum handshake_role role, const struct secret *key,
                                const struct job_id *job);
void handshake_free(struct handshake *handshake);

enum handshake_state handshake_state(const struct handshake *handshake);
/* Whether the client presented a job's id. */
bool handshake_has_job(const struct handshake *handshake);

/* Takes bytes that came from the peer. */
void handshake_feed(struct handshake *handshake, const void *bytes, size_t size);

/* The first gives the bytes that wait to be sent to the peer, which are valid until the next call.
 * The second reports how many of them were sent. */
size_t handshake_output(struct handshake *handshake, const void **bytes);
void handshake_output_sent(struct handshake *handshake, size_t size);

/* These transfer plaintext, and only in HANDSHAKE_DONE. A read returns 0 when there is no more. */
size_t handshake_read(struct handshake *handshake, void *bytes, size_t capacity);
void handshake_write(struct handshake *handshake, const void *bytes, size_t size);

#endif
