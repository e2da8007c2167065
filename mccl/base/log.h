/* Log lines, for those who ask with MCCL_DEBUG. Any thread may call. */
#ifndef MCCL_BASE_LOG_H
#define MCCL_BASE_LOG_H

#include <stdbool.h>

/* A line at LOG_LEVEL_NONE is always written. That is only for the few things that a user must not
 * miss, such as a log or a trace that was asked for and cannot be written. */
enum log_level { LOG_LEVEL_NONE, LOG_LEVEL_WARN, LOG_LEVEL_INFO };

/* Lines go to the end of the file at `path`, in which %h stands for the host's name and %p for the
 * process id. They go to standard error if `path` is empty or cannot be opened. */
void log_configure(enum log_level level, const char *path);

bool log_is_on(enum log_level level);
void log_line(enum log_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));

#endif
