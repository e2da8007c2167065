#include "mccl/observe/trace.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "mccl/base/log.h"
#include "mccl/base/process.h"
#include "mccl/base/text.h"
#include "mccl/observe/trace_file.h"
#include "transport/os/clock.h"

enum {
  BUFFER_BYTES = 1 << 18,
  EVENT_BYTES = 8192,    /* more than the longest */
  FIRST_TRACK = 1 << 23, /* above any thread's id */
  NAME_BYTES = 128,
};
/* This bounds what is lost if a busy process is killed. */
static const uint64_t FLUSH_EVERY_NS = NS_PER_S;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool is_on;
static struct {
  struct trace_file file;
  bool has_failed;
  int tracks;
  uint64_t transfers;
  uint64_t flushed_ns;
  size_t used;
  char buffer[BUFFER_BYTES];
} trace;

/* The user has asked for a trace, so its first failure is told even without MCCL_DEBUG. */
static enum log_level failure_level(void) {
  bool is_first = !trace.has_failed;
  trace.has_failed = true;
  return is_first ? LOG_LEVEL_NONE : LOG_LEVEL_WARN;
}

static void flush(void) {
  struct error_text cause;
  if (trace.used > 0 && !trace_file_add(&trace.file, trace.buffer, trace.used, &cause))
    log_line(failure_level(), "some events are missing from MCCL_TRACE's file: %s", cause.text);
  trace.used = 0;
  trace.flushed_ns = clock_now_ns();
}

void trace_flush(void) {
  pthread_mutex_lock(&lock);
  flush();
  pthread_mutex_unlock(&lock);
}

/* Adds an event of this phase on this track. `format` gives its other fields. */
__attribute__((format(printf, 3, 4))) static void emit(char phase, int track, const char *format,
                                                       ...) {
  char *start = trace.buffer + trace.used;
  int length =
      sprintf(start, ",\n{\"ph\":\"%c\",\"pid\":%d,\"tid\":%d,", phase, trace.file.process, track);
  va_list arguments;
  va_start(arguments, format);
  length += vsprintf(start + length, format, arguments);
  va_end(arguments);
  start[length] = '}';
  trace.used += (size_t)length + 1;
  if (trace.used > BUFFER_BYTES - EVENT_BYTES || clock_now_ns() - trace.flushed_ns > FLUSH_EVERY_NS)
    flush();
}

/* Microseconds, without %f, whose decimal point follows the program's locale. */
struct micros {
  char text[32];
};

static struct micros duration(uint64_t ns) {
  struct micros out;
  snprintf(out.text, sizeof out.text, "%llu.%03u", (unsigned long long)(ns / NS_PER_US),
           (unsigned)(ns % NS_PER_US));
  return out;
}

static struct micros moment(uint64_t monotonic_ns) {
  int64_t ns = (int64_t)monotonic_ns + trace.file.shift_ns;
  return duration(ns > 0 ? (uint64_t)ns : 0);
}

static void emit_name(const char *what, int track, const char *name) {
  char json[JSON_BYTES(NAME_BYTES)];
  emit('M', track, "\"name\":\"%s_name\",\"args\":{\"name\":%s}", what,
       text_quote_json(json, name));
}

static void forget_parent(void) {
  pthread_mutex_init(&lock, NULL);
  is_on = false;
  trace.used = 0;
}

static void watch_forks(void) { pthread_atfork(NULL, NULL, forget_parent); }

__attribute__((destructor(FIRST_PRIORITY))) static void flush_at_exit(void) {
  if (is_on) trace_flush();
}

static bool start(const char *path, const struct page *communicator) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  struct error_text cause;
  if (!trace_file_open(&trace.file, path, communicator->id, communicator->rank, &cause)) {
    log_line(failure_level(), "MCCL_TRACE is \"%.200s\": %s; the job runs without a trace", path,
             cause.text);
    return false;
  }
  is_on = true;
  char name[NAME_BYTES];
  int length = snprintf(name, sizeof name, "rank %d", communicator->rank);
  if (trace.file.process != communicator->rank + 1)
    snprintf(name + length, sizeof name - length, " (pid %d)", getpid());
  emit_name("process", 0, name);
  return true;
}

int trace_add_track(const char *path, const struct page *communicator) {
  int track = 0;
  pthread_mutex_lock(&lock);
  if (is_on || start(path, communicator)) {
    char title[NAME_BYTES];
    snprintf(title, sizeof title, "%s (rank %d of %d)",
             communicator->name[0] ? communicator->name : "collectives", communicator->rank,
             communicator->ranks);
    track = FIRST_TRACK + trace.tracks++;
    emit_name("thread", track, title);
  }
  pthread_mutex_unlock(&lock);
  return track;
}

void trace_call(int track, const struct call_record *record, uint64_t start_ns, size_t bytes,
                const char *failure) {
  uint64_t end_ns = clock_now_ns();
  char json[JSON_BYTES(ERROR_TEXT_BYTES)];
  char details[sizeof json + 256];
  snprintf(details, sizeof details, "\"args\":{\"call\":\"%s\",\"bytes\":%zu%s%s}",
           call_record_format(record).text, bytes, failure ? ",\"error\":" : "",
           failure ? text_quote_json(json, failure) : "");
  pthread_mutex_lock(&lock);
  if (record->kind == CALL_COLLECTIVE) {
    emit('X', track, "\"cat\":\"call\",\"name\":\"%s\",\"ts\":%s,\"dur\":%s,%s",
         collective_name(record->signature.collective), moment(start_ns).text,
         duration(end_ns - start_ns).text, details);
  } else {
    /* Transfers overlap each other, which only asynchronous events may. */
    unsigned long long id = trace.transfers++;
    for (int ends = 0; ends < 2; ends++)
      emit(ends ? 'e' : 'b', track,
           "\"cat\":\"transfer\",\"name\":\"%s\",\"id2\":{\"local\":\"0x%llx\"},\"ts\":%s,%s",
           record->kind == CALL_SEND ? "send" : "recv", id, moment(ends ? end_ns : start_ns).text,
           details);
  }
  pthread_mutex_unlock(&lock);
}

uint64_t trace_begin_span(void) { return is_on ? clock_now_ns() : 0; }

void trace_end_span(uint64_t start_ns, const char *category, const char *name) {
  if (start_ns == 0) return;
  uint64_t end_ns = clock_now_ns();
  pthread_mutex_lock(&lock);
  emit('X', gettid(), "\"cat\":\"%s\",\"name\":\"%s\",\"ts\":%s,\"dur\":%s", category, name,
       moment(start_ns).text, duration(end_ns - start_ns).text);
  pthread_mutex_unlock(&lock);
}
