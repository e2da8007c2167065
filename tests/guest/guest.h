/* The network inside scripts/rxe-guest: rxe0 on veth0 (10.77.0.1), joined to rxe1 on veth1. */
#ifndef TESTS_GUEST_GUEST_H
#define TESTS_GUEST_GUEST_H

#include <stdint.h>

/* These tests change interfaces, so anywhere else this exits with "skipped". */
void guest_require(void);

/* Runs a shell script, which must succeed. */
void guest_run(const char *script);
/* Gives `ip` its commands, one a line. */
void guest_ip(const char *commands);

/* A cmocka teardown: both links up with an MTU of 1,500, their own addresses and no netem. */
int guest_restore(void **state);

/* The packets that the driver has counted: "sent_pkts" or "rcvd_pkts". */
uint64_t guest_counter(int device, const char *name);

/* Makes this process an ordinary user's, with `ulimit -l` at `kib`. */
void guest_limit_locked_memory(unsigned kib);

#endif
