/* Why a transport could not do something: a sentence for the user, with the cause and the mend. */
#ifndef TRANSPORT_OS_ERROR_TEXT_H
#define TRANSPORT_OS_ERROR_TEXT_H

#include <stdbool.h>

struct error_text {
  char text[384];
};

/* Both return false, so that a failing function can end with `return error_text_set(...)`. */
bool error_text_set(struct error_text *reason, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* "cannot ACTION: " and errno's text, with the limit to raise if one was hit. */
bool error_text_from_errno(struct error_text *reason, const char *action);

#endif
