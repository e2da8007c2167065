/* Why a transport could not do something: a sentence for the user, with the cause and the mend. */
#ifndef TRANSPORT_REASON_H
#define TRANSPORT_REASON_H

#include <stdbool.h>

struct reason {
  char text[384];
};

/* Both return false, so that a failing function can end with `return reason_set(...)`. */
bool reason_set(struct reason *reason, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* "cannot ACTION: " and errno's text, with the limit to raise if one was hit. */
bool reason_from_errno(struct reason *reason, const char *action);

#endif
