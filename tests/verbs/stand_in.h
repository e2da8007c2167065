/* A stand-in for libibverbs, whose one device, "card0", carries datagrams within a process. It has
 * the habits of real cards that soft-RoCE lacks. Any thread may call. */
#ifndef TESTS_VERBS_STAND_IN_H
#define TESTS_VERBS_STAND_IN_H

#include <infiniband/verbs.h>
#include <stdbool.h>

enum { STAND_IN_GIDS = 4 };

struct stand_in {
  /* A test sets these. */
  bool is_infiniband;
  bool needs_grh;    /* as an mlx5 virtual function: ports opened meanwhile need a routing header */
  bool cannot_reset; /* as irdma: RESET is an error, from which a queue pair never recovers */
  bool is_down;      /* no queue pair can be started */
  int extra_ports;   /* beyond the first */
  const char *gids[STAND_IN_GIDS]; /* IPv6 addresses; NULL for an empty entry */

  /* The stand-in sets these. */
  struct ibv_ah_attr latest_handle;
  unsigned pairs_created, datagrams_delivered;
  int unacknowledged_events;
};

extern struct stand_in stand_in;

/* Gives every open context the event. A port's event is about `port_number`. */
void stand_in_raise(enum ibv_event_type type, int port_number);
/* Puts a queue pair in the error state, which only an event reports. */
void stand_in_break_pair(uint32_t number);

#endif
