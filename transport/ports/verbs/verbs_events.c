#include "transport/ports/verbs/verbs_events.h"

#include <errno.h>

#include "transport/ports/verbs/verbs_library.h"

enum { MAX_EVENTS = 64 };

/* Each port has a context of its own, so an event about a queue is about one of this port's. */
static void note_event(struct verbs_events *events, const struct ibv_async_event *event,
                       int port_number) {
  switch (event->event_type) {
  case IBV_EVENT_QP_FATAL:
  case IBV_EVENT_QP_REQ_ERR:
  case IBV_EVENT_QP_ACCESS_ERR: events->pair_failed = true; break;
  case IBV_EVENT_CQ_ERR:
  case IBV_EVENT_DEVICE_FATAL: events->device_failed = true; break;
  case IBV_EVENT_PORT_ERR:
  case IBV_EVENT_PORT_ACTIVE:
    if (event->element.port_num != port_number) break;
    events->came_up = event->event_type == IBV_EVENT_PORT_ACTIVE;
    events->went_down = !events->came_up;
    break;
  case IBV_EVENT_GID_CHANGE: events->gids_changed |= event->element.port_num == port_number; break;
  default: break;
  }
}

struct verbs_events verbs_events_read(const struct verbs_queues *queues) {
  struct verbs_events events = {0};
  for (int i = 0; i < MAX_EVENTS; i++) {
    struct ibv_async_event event;
    if (ibv.get_async_event(queues->context, &event) != 0) {
      events.device_failed |= errno == EIO; /* the device has been removed */
      break;
    }
    note_event(&events, &event, queues->port_number);
    ibv.ack_async_event(&event);
  }
  return events;
}
