#include "transport/os/standard_streams.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <unistd.h>

enum { STANDARD_STREAMS = 3 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int reservations;
static bool placed[STANDARD_STREAMS];

static void remove_placeholders(void) {
  for (int stream = 0; stream < STANDARD_STREAMS; stream++) {
    /* The program may have put a file of its own there meanwhile, with dup2. */
    int flags = placed[stream] ? fcntl(stream, F_GETFL) : -1;
    if (flags >= 0 && (flags & O_PATH)) close(stream);
    placed[stream] = false;
  }
}

static void forget_parent(void) {
  pthread_mutex_init(&lock, NULL);
  reservations = 0;
  remove_placeholders();
}

static void watch_forks(void) { pthread_atfork(NULL, NULL, forget_parent); }

void standard_streams_reserve(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  int before = errno;
  pthread_once(&once, watch_forks);
  pthread_mutex_lock(&lock);
  reservations++;
  for (int stream = 0; stream < STANDARD_STREAMS; stream++) {
    if (fcntl(stream, F_GETFD) >= 0 || errno != EBADF) continue;
    int placeholder = open("/", O_PATH | O_CLOEXEC);
    if (placeholder >= STANDARD_STREAMS)
      close(placeholder);
    else if (placeholder >= 0)
      placed[placeholder] = true;
  }
  pthread_mutex_unlock(&lock);
  errno = before;
}

void standard_streams_release(void) {
  int before = errno;
  pthread_mutex_lock(&lock);
  if (reservations > 0 && --reservations == 0) remove_placeholders();
  pthread_mutex_unlock(&lock);
  errno = before;
}

int standard_streams_finish(int descriptor) {
  standard_streams_release();
  if (descriptor < 0 || descriptor >= STANDARD_STREAMS) return descriptor;
  /* Another thread has closed a stream since the reservation. */
  int moved = fcntl(descriptor, F_DUPFD_CLOEXEC, STANDARD_STREAMS);
  close(descriptor);
  return moved;
}
