/* Checks for ranks and for the test process alike. A failure says where and why, then ends the
 * rank or fails the cmocka test. In a rank, any thread may check. */
#ifndef TESTS_SUPPORT_CHECK_H
#define TESTS_SUPPORT_CHECK_H

#include <mccl.h>
#include <stdbool.h>

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))

#define FAIL(...) check_fail(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("not true: %s", #condition))
#define CHECK_EQUAL(actual, expected)                                                              \
  check_equal(__FILE__, __LINE__, #actual, (long long)(actual), (long long)(expected))
#define CHECK_BELOW(actual, limit)                                                                 \
  check_below(__FILE__, __LINE__, #actual, (double)(actual), (double)(limit))

/* An MCCL call succeeds. */
#define OK(call) check_success(__FILE__, __LINE__, #call, (call))
/* An MCCL call gives `code`, and its sentence holds each phrase. "a|b" is either phrase. */
#define FAILS(call, code, ...)                                                                     \
  check_error(__FILE__, __LINE__, #call, (call), (code), (const char *[]){__VA_ARGS__, NULL})
#define ANY_ERROR mcclNumResults
#define CHECK_SAYS(text, ...)                                                                      \
  check_phrases(__FILE__, __LINE__, (text), (const char *[]){__VA_ARGS__, NULL})

/* printf into a buffer that lasts until the end of the enclosing block. */
enum { TEXT_BYTES = 1024 };
#define TEXT(...) check_format((char[TEXT_BYTES]){0}, __VA_ARGS__)

/* The monotonic clock, which all processes share. */
double seconds_now(void);
/* Sleeps through signals. */
void sleep_seconds(double seconds);
/* Zeroed memory, or a failed check. */
void *allocate(size_t count, size_t element_bytes) __attribute__((returns_nonnull));
void write_file(const char *path, const char *contents, unsigned mode);
/* The value of an environment variable. */
long number_in(const char *variable, long otherwise);

/* Whether JOB_VERBOSE is set: expected errors and the ranks' output are then shown. */
bool check_is_verbose(void);
/* From now on a failure ends this process, and leaves cmocka alone. */
void check_detach(void);
/* Printed with any later failure, such as a seed. For the whole process. */
void check_context(const char *format, ...) __attribute__((format(printf, 1, 2)));

_Noreturn void check_fail(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void check_equal(const char *file, int line, const char *what, long long actual,
                 long long expected);
void check_below(const char *file, int line, const char *what, double actual, double limit);
void check_phrases(const char *file, int line, const char *text, const char *const *phrases);
const char *check_format(char buffer[TEXT_BYTES], const char *format, ...)
    __attribute__((format(printf, 2, 3), returns_nonnull));
void check_success(const char *file, int line, const char *call, mcclResult_t result);
void check_error(const char *file, int line, const char *call, mcclResult_t result,
                 mcclResult_t expected, const char *const *phrases);

#endif
