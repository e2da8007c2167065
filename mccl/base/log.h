/* Lines on standard error, for those who ask with MCCL_DEBUG. Any thread may call. */
#ifndef MCCL_BASE_LOG_H
#define MCCL_BASE_LOG_H

enum log_level { LOG_LEVEL_NONE, LOG_LEVEL_WARN, LOG_LEVEL_INFO };

void log_set_level(enum log_level level);
void log_line(enum log_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));

#endif
