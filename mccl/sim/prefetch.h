/* A large job's connections do not fit in the processor's caches, and the protocol follows pointers
 * through them one miss after another. The simulator knows what a rank is about to read, so it can
 * have those misses overlap. This changes no result. */
#ifndef MCCL_SIM_PREFETCH_H
#define MCCL_SIM_PREFETCH_H

struct network;

/* Starts to load the state of the peers whose datagrams wait in the network's simulated ports. */
void prefetch_senders(const struct network *network);

#endif
