/* Making a connection send. The rules of connection.h apply. */
#ifndef TRANSPORT_RELIABLE_TRANSMIT_H
#define TRANSPORT_RELIABLE_TRANSMIT_H

#include "transport/reliable/connection_state.h"

enum transmit_result {
  /* Nothing can be sent until a packet arrives, a deadline passes, or a link is used. */
  TRANSMIT_IDLE,
  TRANSMIT_SENT,
  TRANSMIT_SENT_BULK, /* the caller must call `connection_on_bulk_sent` next */
  TRANSMIT_PORT_BUSY,
};

/* Sends one batch of data, or an urgent acknowledgement if there is no data to carry it. */
enum transmit_result connection_transmit(struct connection *connection, uint64_t now_ns);

/* Records when the port finished taking the batch, so that time spent sending, or descheduled, is
 * not mistaken for queueing delay. A single small packet is not worth reading the clock for. */
void connection_on_bulk_sent(struct connection *connection, uint64_t now_ns);

#endif
