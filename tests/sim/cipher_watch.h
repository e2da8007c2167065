/* Sees every key and nonce that goes to the real cipher, and fails the simulation if a pair of them
 * repeats or a key seals more than its epoch allows. The linker's --wrap option inserts it. */
#ifndef TESTS_SIM_CIPHER_WATCH_H
#define TESTS_SIM_CIPHER_WATCH_H

#include <stdint.h>

/* Forgets all keys. What is sealed from here on is compared, across jobs too. */
void cipher_watch_start(unsigned epoch_bits);

/* How many packets it has seen sealed. */
uint64_t cipher_watch_seals(void);

#endif
