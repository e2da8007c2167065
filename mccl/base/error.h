/* The sentence behind an error code. Each thread keeps its latest one for mcclGetLastError. */
#ifndef MCCL_BASE_ERROR_H
#define MCCL_BASE_ERROR_H

#include <mccl.h>

enum { ERROR_TEXT_BYTES = 512 };

/* An error on its way to another thread or rank. */
struct error {
  mcclResult_t code;
  char text[ERROR_TEXT_BYTES];
};

/* These set this thread's sentence, and return the code. Arguments may point into the old one. */
mcclResult_t error_raise(mcclResult_t code, const char *format, ...)
    __attribute__((format(printf, 2, 3), cold));
/* mcclSystemError: "cannot ACTION: " and errno's text. */
mcclResult_t error_from_errno(const char *action) __attribute__((cold));
mcclResult_t error_no_memory(void) __attribute__((cold));
mcclResult_t error_rethrow(const struct error *error) __attribute__((cold));

/* Puts "CALL: " before this thread's sentence, unless `code` is mcclSuccess. Returns `code`. */
mcclResult_t error_in(const char *call, mcclResult_t code);

/* This thread's sentence; empty if it has had no error. */
const char *error_message(void);
struct error error_capture(mcclResult_t code);

#endif
