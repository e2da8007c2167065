/* Passing received datagrams to a connection. The rules of connection.h apply. */
#ifndef TRANSPORT_RELIABLE_RECEIVE_H
#define TRANSPORT_RELIABLE_RECEIVE_H

#include "transport/reliable/connection_state.h"

/* A datagram as it was received, before it is authenticated. */
struct received_datagram {
  const uint8_t *bytes;
  size_t size;
  unsigned port;
  uint64_t arrival_ns; /* when it reached the host */
  bool congested;
  const struct port_address *source; /* as in port_arrival */
};

enum receive_result { RECEIVE_REJECTED, RECEIVE_TAKEN, RECEIVE_COMPLETED_MESSAGE };

/* `packet` is the datagram's decoded header. A packet that is rejected changes nothing. */
enum receive_result connection_receive(struct connection *connection, const struct packet *packet,
                                       const struct received_datagram *datagram, uint64_t now_ns);

#endif
