/* Ranks work together only if they have the same protocol version, which they compare at start-up.
 * It covers the bytes on the wire, the layout of shared memory, and the tuning values from which
 * all ranks must draw the same plans. scripts/check_protocol.py fails if one of those changes and
 * this number does not. */
#ifndef TRANSPORT_PROTOCOL_VERSION_H
#define TRANSPORT_PROTOCOL_VERSION_H

/* Release 0.1 has version 1. */
#define PROTOCOL_VERSION 3

#endif
