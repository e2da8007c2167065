/* The message that explains an error code. Each thread keeps its latest for mcclGetLastError. */
#ifndef MCCL_BASE_ERROR_H
#define MCCL_BASE_ERROR_H

#include <mccl.h>
#include <stdbool.h>

enum { ERROR_TEXT_BYTES = 512 };

/* An error on its way to another thread or rank. */
struct error {
  mcclResult_t code;
  char text[ERROR_TEXT_BYTES];
  /* Whether the error says that `dead_rank` has died. */
  bool is_death;
  int dead_rank;
};

/* These set this thread's error message, and return the code. Arguments may point into the old
 * message. */
mcclResult_t error_raise(mcclResult_t code, const char *format, ...)
    __attribute__((format(printf, 2, 3), cold));
/* mcclSystemError: "cannot ACTION: " and errno's text. */
mcclResult_t error_from_errno(const char *action) __attribute__((cold));
mcclResult_t error_no_memory(void) __attribute__((cold));
mcclResult_t error_rethrow(const struct error *error) __attribute__((cold));

/* Puts "CALL: " before this thread's message, unless `code` is mcclSuccess. Returns `code`. */
mcclResult_t error_in(const char *call, mcclResult_t code);

/* Returns this thread's message, which is empty if the thread has had no error. */
const char *error_message(void);
struct error error_capture(mcclResult_t code);

#endif
