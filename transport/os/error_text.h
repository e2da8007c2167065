/* An error message for the user, which names the cause and the fix. The caller owns the buffer. */
#ifndef TRANSPORT_OS_ERROR_TEXT_H
#define TRANSPORT_OS_ERROR_TEXT_H

#include <stdbool.h>

struct error_text {
  char text[384];
};

/* Both return false, so that a failing function can end with `return error_text_set(...)`. */
bool error_text_set(struct error_text *reason, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Sets "cannot ACTION: " and errno's text, or names the limit to raise if one was hit. */
bool error_text_from_errno(struct error_text *reason, const char *action);

#endif
