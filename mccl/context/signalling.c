#include "mccl/context/signalling.h"

#include "mccl/base/log.h"

_Static_assert((int)SIGNAL_MAX_BYTES <= (int)CONTROL_SIGNAL_MAX_BYTES, "any signal can be sent");

void signalling_init(struct signalling *signalling, const struct membership *membership) {
  signalling->process = membership->rank;
  pthread_mutex_init(&signalling->lock, NULL);
  for (int stripe = 0; stripe < MAX_THREADS; stripe++)
    network_inbox_init(&signalling->inboxes[stripe], (uint32_t)membership->rank,
                       (uint32_t)membership->ranks, &membership->secret);
}

void signalling_free(struct signalling *signalling) {
  for (int stripe = 0; stripe < MAX_THREADS; stripe++)
    network_inbox_free(&signalling->inboxes[stripe]);
  pthread_mutex_destroy(&signalling->lock);
}

static void wake(struct signalling *signalling, unsigned stripe) {
  pthread_mutex_lock(&signalling->lock);
  const struct network_waker *waker = &signalling->wakers[stripe];
  if (waker->wake) waker->wake(waker->context);
  pthread_mutex_unlock(&signalling->lock);
}

static bool on_stream(void *context, int socket, const uint8_t preface[TCP_PREFACE_BYTES]) {
  struct signalling *signalling = context;
  unsigned stripe = tcp_preface_stripe(preface);
  if (stripe >= MAX_THREADS ||
      !network_inbox_post_stream(&signalling->inboxes[stripe], socket, preface))
    return false;
  wake(signalling, stripe);
  return true;
}

static void on_signal(void *context, int process, const uint8_t *bytes, size_t size) {
  struct signalling *signalling = context;
  struct path_signal signal;
  if (path_signal_decode(&signal, bytes, size) && signal.stripe < MAX_THREADS &&
      network_inbox_post_signal(&signalling->inboxes[signal.stripe], (uint32_t)process, &signal))
    wake(signalling, signal.stripe);
}

struct control_handlers signalling_handlers(struct signalling *signalling) {
  return (struct control_handlers){
      .context = signalling, .on_stream = on_stream, .on_signal = on_signal};
}

void signalling_use(struct signalling *signalling, struct control *control) {
  pthread_mutex_lock(&signalling->lock);
  signalling->control = control;
  pthread_mutex_unlock(&signalling->lock);
  if (control) signalling->tcp_port = control_tcp_port(control);
}

static void send_signal(void *context, int process, const uint8_t *bytes, size_t size) {
  struct signalling *signalling = context;
  pthread_mutex_lock(&signalling->lock);
  if (signalling->control) control_send_signal(signalling->control, process, bytes, size);
  pthread_mutex_unlock(&signalling->lock);
}

/* The first change is reported without being asked for, since it hides a fault in the network. */
static void on_fallback(void *context, int process, bool uses_tcp) {
  static atomic_flag has_warned = ATOMIC_FLAG_INIT;
  int own = ((struct signalling *)context)->process;
  if (!uses_tcp)
    log_line(LOG_LEVEL_INFO, "rank %d reaches rank %d by udp again", own, process);
  else if (atomic_flag_test_and_set(&has_warned))
    log_line(LOG_LEVEL_INFO, "rank %d now reaches rank %d by tcp", own, process);
  else
    log_line(LOG_LEVEL_NONE,
             "UDP does not pass between ranks %d and %d, so they use TCP, which is slower: open "
             "MCCL_PORT_RANGE for UDP in the firewall, or set MCCL_TRANSPORT=tcp",
             own, process);
}

struct network_owner signalling_owner(struct signalling *signalling, int stripe) {
  return (struct network_owner){.context = signalling,
                                .inbox = &signalling->inboxes[stripe],
                                .send_signal = send_signal,
                                .on_fallback = on_fallback};
}

void signalling_set_waker(struct signalling *signalling, int stripe, struct network_waker waker) {
  pthread_mutex_lock(&signalling->lock);
  signalling->wakers[stripe] = waker;
  pthread_mutex_unlock(&signalling->lock);
}
