/* The data path of a verbs port, and its recovery from failures. port.h has the rules for using
 * it. */
#ifndef TRANSPORT_PORTS_VERBS_VERBS_PORT_H
#define TRANSPORT_PORTS_VERBS_VERBS_PORT_H

#include "transport/ports/verbs/verbs_devices.h"

/* The rail must be usable. On failure, returns NULL and sets `reason`. */
struct port *verbs_port_open(const struct verbs_rail *rail, struct error_text *reason);

#endif
