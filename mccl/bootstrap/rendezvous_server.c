#include "mccl/bootstrap/rendezvous_server.h"

#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/resource.h>

#include "mccl/oob/listener.h"
#include "mccl/oob/rank_names.h"
#include "transport/os/clock.h"

/* How long a meeting that has failed stays to tell ranks that are still on their way. */
static const uint64_t linger_ns = NS_PER_S;
/* What a process needs besides a descriptor for each rank: at the very least, and to be safe. */
enum { MIN_OTHER_DESCRIPTORS = 16, SAFE_OTHER_DESCRIPTORS = 128 };

/* A connection that has proved the key. */
struct guest {
  LIST_ENTRY(guest) link;
  struct rendezvous_server *meeting;
  struct channel *channel;
  int rank; /* -1 until it is seated */
  bool owed_answer;
  size_t answer_sent;
};

struct seat {
  bool taken, contributed;
  struct hello hello;
};

struct rendezvous_server {
  enum { SEATING, GATHERING, CLOSING } phase;
  bool recurring;
  struct listener *listener; /* until every seat is taken */
  struct timer *alarm;
  uint64_t opened_ns, deadline_ns;
  LIST_HEAD(, guest) guests;

  struct seat *seats; /* from the first hello on */
  const struct hello *first;
  int ranks, seated;
  struct welcome welcome;

  uint8_t *parts; /* of the all-gather that is coming in */
  size_t part_bytes;
  int contributed;
  uint8_t *answer; /* of the one before, which may still be going out */
  size_t answer_bytes;

  struct message last_word; /* when closing: a failure, or goodbye */
};

static struct rank_text name_of(const struct rendezvous_server *meeting, int rank) {
  return rank_name(rank, &meeting->seats[rank].hello.process);
}

static void set_deadline(struct rendezvous_server *meeting, uint64_t deadline_ns) {
  meeting->deadline_ns = deadline_ns;
  timer_set(meeting->alarm, deadline_ns);
}

static void stop_listening(struct rendezvous_server *meeting) {
  listener_close(meeting->listener);
  meeting->listener = NULL;
}

/* The answer is cut up as the socket takes it: thousands of copies would not fit in memory. */
static void send_what_is_owed(void *context) {
  struct guest *guest = context;
  const struct rendezvous_server *meeting = guest->meeting;
  while (guest->owed_answer && !channel_has_backlog(guest->channel)) {
    size_t size = meeting->answer_bytes - guest->answer_sent;
    if (size > MESSAGE_MAX_PAYLOAD_BYTES) size = MESSAGE_MAX_PAYLOAD_BYTES;
    struct payload piece = {meeting->answer + guest->answer_sent, size};
    channel_send(guest->channel, &(struct message){.type = MESSAGE_ANSWER, .payload = piece});
    guest->answer_sent += size;
    guest->owed_answer = guest->answer_sent < meeting->answer_bytes;
  }
  if (meeting->phase != CLOSING || guest->owed_answer || guest->rank < 0) return;
  channel_send(guest->channel, &meeting->last_word);
  channel_finish(guest->channel);
}

static void close_with(struct rendezvous_server *meeting, const struct message *last_word,
                       uint64_t limit_ns) {
  if (meeting->phase == CLOSING) return;
  meeting->phase = CLOSING;
  meeting->last_word = *last_word;
  set_deadline(meeting, deadline_after(limit_ns));
  struct guest *guest;
  LIST_FOREACH(guest, &meeting->guests, link) send_what_is_owed(guest);
}

/* Takes this thread's sentence. */
static void fail(struct rendezvous_server *meeting, mcclResult_t code) {
  struct message failure = {.type = MESSAGE_FAILURE, .failure = error_capture(code)};
  close_with(meeting, &failure, linger_ns);
}

static unsigned long long descriptor_limit(void) {
  struct rlimit limit;
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

static mcclResult_t too_few_descriptors(int ranks, unsigned long long needed) {
  return error_raise(
      mcclSystemError,
      "a job of size %d meets in one process on %s, whose `ulimit -n` is %llu: raise it to at "
      "least %llu",
      ranks, process_name_own().host, descriptor_limit(), needed + SAFE_OTHER_DESCRIPTORS);
}

static void on_no_descriptors(void *context) {
  struct rendezvous_server *meeting = context;
  if (meeting->ranks == 0) return; /* a hello is about to say how many are needed */
  unsigned long long needed = descriptor_limit() + (unsigned)(meeting->ranks - meeting->seated);
  fail(meeting, too_few_descriptors(meeting->ranks, needed));
}

static mcclResult_t lay_seats(struct rendezvous_server *meeting, int ranks) {
  meeting->seats = calloc((size_t)ranks, sizeof *meeting->seats);
  if (!meeting->seats) return error_no_memory();
  meeting->ranks = ranks;
  meeting->deadline_ns = NEVER_NS;
  listener_expect(meeting->listener, ranks);
  bool enough = descriptor_limit() >= (unsigned)ranks + MIN_OTHER_DESCRIPTORS;
  return enough ? mcclSuccess : too_few_descriptors(ranks, (unsigned)ranks);
}

static mcclResult_t check_client(struct rendezvous_server *meeting, const struct hello *hello) {
  mcclResult_t result = check_hello(hello, meeting->first);
  if (result != mcclSuccess) return result;
  if (!meeting->seats) return lay_seats(meeting, hello->ranks);
  if (!meeting->seats[hello->rank].taken) return mcclSuccess;
  const struct process_name *other = &meeting->seats[hello->rank].hello.process;
  return error_raise(mcclInvalidUsage,
                     "two processes claim rank %d: pid %d on %s, and pid %d on %s; give each its "
                     "own rank, and each job its own MASTER_PORT or unique id",
                     hello->rank, other->pid, other->host, hello->process.pid, hello->process.host);
}

static void note_arrival(struct rendezvous_server *meeting, const struct guest *guest,
                         const struct hello *hello) {
  if (hello->rank >= meeting->ranks || meeting->seats[hello->rank].taken) return;
  meeting->seats[hello->rank] = (struct seat){.taken = true, .hello = *hello};
  meeting->seated++;
  if (!meeting->first) meeting->first = &meeting->seats[hello->rank].hello;

  const union address *reached_at = channel_own_address(guest->channel);
  if (reached_at->any.sa_family != AF_UNSPEC) {
    meeting->welcome.one_machine = false;
    if (!address_is_loopback(reached_at)) meeting->welcome.route = *reached_at;
  } else {
    struct process_name own = process_name_own();
    if (process_name_equal(&hello->process, &own)) meeting->welcome.host_rank = hello->rank;
  }
}

static void welcome_all(struct rendezvous_server *meeting) {
  meeting->phase = GATHERING;
  set_deadline(meeting, NEVER_NS);
  struct message welcome = {.type = MESSAGE_WELCOME, .welcome = meeting->welcome};
  struct guest *guest;
  LIST_FOREACH(guest, &meeting->guests, link) {
    if (guest->rank >= 0) channel_send(guest->channel, &welcome);
  }
  keys_wipe(&welcome, sizeof welcome);
}

/* Whether the rank has been here, and so is after the next communicator. */
static bool is_early_for_next(const struct rendezvous_server *meeting, const struct hello *hello) {
  if (!meeting->recurring || meeting->phase != CLOSING || hello->rank >= meeting->ranks)
    return false;
  return process_name_equal(&meeting->seats[hello->rank].hello.process, &hello->process);
}

static void on_hello(struct rendezvous_server *meeting, struct guest *guest,
                     const struct hello *hello) {
  if (is_early_for_next(meeting, hello)) {
    channel_send(guest->channel, &(struct message){.type = MESSAGE_COME_BACK});
    channel_finish(guest->channel);
    return;
  }
  mcclResult_t result = meeting->phase == CLOSING ? mcclSuccess : check_client(meeting, hello);
  guest->rank = hello->rank;
  note_arrival(meeting, guest, hello);
  /* Before anyone is welcomed: a rank that hurries on must not find this meeting again. */
  if (meeting->seats && meeting->seated == meeting->ranks) stop_listening(meeting);

  if (meeting->phase == CLOSING)
    send_what_is_owed(guest);
  else if (result != mcclSuccess)
    fail(meeting, result);
  else if (meeting->seated == meeting->ranks)
    welcome_all(meeting);
  else
    set_deadline(meeting, earlier(meeting->deadline_ns, deadline_after(hello->patience_ns)));
}

static void answer_all(struct rendezvous_server *meeting) {
  free(meeting->answer);
  meeting->answer = meeting->parts;
  meeting->answer_bytes = meeting->part_bytes * (size_t)meeting->ranks;
  meeting->parts = NULL;
  meeting->contributed = 0;
  set_deadline(meeting, NEVER_NS);
  struct guest *guest;
  LIST_FOREACH(guest, &meeting->guests, link) {
    if (guest->rank < 0) continue;
    meeting->seats[guest->rank].contributed = false;
    guest->owed_answer = true;
    guest->answer_sent = 0;
    send_what_is_owed(guest);
  }
}

static mcclResult_t out_of_turn(const struct rendezvous_server *meeting, int rank) {
  return error_raise(mcclInternalError, "%s broke the order of start-up",
                     name_of(meeting, rank).text);
}

static mcclResult_t take_part(struct rendezvous_server *meeting, const struct guest *guest,
                              struct payload part) {
  struct seat *seat = &meeting->seats[guest->rank];
  if (meeting->phase != GATHERING || seat->contributed || guest->owed_answer ||
      (meeting->parts && part.size != meeting->part_bytes))
    return out_of_turn(meeting, guest->rank);
  if (!meeting->parts) {
    meeting->parts = malloc(part.size * (size_t)meeting->ranks + 1);
    meeting->part_bytes = part.size;
    if (!meeting->parts) return error_no_memory();
  }
  memcpy(meeting->parts + part.size * (size_t)guest->rank, part.bytes, part.size);
  seat->contributed = true;
  set_deadline(meeting, earlier(meeting->deadline_ns, deadline_after(seat->hello.timeout_ns)));
  if (++meeting->contributed == meeting->ranks) answer_all(meeting);
  return mcclSuccess;
}

static void on_message(void *context, const struct message *message) {
  struct guest *guest = context;
  struct rendezvous_server *meeting = guest->meeting;
  if (guest->rank < 0 && message->type == MESSAGE_HELLO) {
    on_hello(meeting, guest, &message->hello);
    return;
  }
  if (guest->rank < 0 || meeting->phase == CLOSING) return;
  mcclResult_t result = mcclSuccess;
  switch (message->type) {
  case MESSAGE_PART: result = take_part(meeting, guest, message->payload); break;
  case MESSAGE_GOODBYE:
    close_with(meeting, message, meeting->seats[guest->rank].hello.timeout_ns);
    break;
  case MESSAGE_FAILURE:
    result = error_raise(mcclRemoteError, "%s gave up: %s", name_of(meeting, guest->rank).text,
                         message->failure.text);
    break;
  default: result = out_of_turn(meeting, guest->rank);
  }
  if (result != mcclSuccess) fail(meeting, result);
}

static void on_guest_end(void *context, int why) {
  (void)why;
  struct guest *guest = context;
  struct rendezvous_server *meeting = guest->meeting;
  int rank = guest->rank;
  LIST_REMOVE(guest, link);
  free(guest);
  if (rank >= 0 && meeting->phase != CLOSING)
    fail(meeting,
         error_raise(mcclRemoteError, "%s died during start-up", name_of(meeting, rank).text));
}

static void on_channel(void *context, struct channel *channel) {
  static const struct channel_handlers handlers = {
      .on_message = on_message, .on_drained = send_what_is_owed, .on_end = on_guest_end};
  struct rendezvous_server *meeting = context;
  struct guest *guest = malloc(sizeof *guest);
  if (!guest) {
    channel_close(channel);
    fail(meeting, error_no_memory());
    return;
  }
  *guest = (struct guest){.meeting = meeting, .channel = channel, .rank = -1};
  LIST_INSERT_HEAD(&meeting->guests, guest, link);
  channel_hand_over(channel, &handlers, guest);
}

static mcclResult_t name_the_missing(const struct rendezvous_server *meeting) {
  struct rank_set missing = {0};
  for (int rank = 0; rank < meeting->ranks; rank++) {
    const struct seat *seat = &meeting->seats[rank];
    rank_set_put(&missing, rank, meeting->phase == SEATING ? !seat->taken : !seat->contributed);
  }
  struct rank_text list = rank_names(&missing);
  double waited_s = (double)(clock_now_ns() - meeting->opened_ns) / NS_PER_S;
  if (meeting->phase != SEATING)
    return error_raise(mcclTimeout, "start-up timed out after %.1f s: %s joined, and then stalled",
                       waited_s, list.text);
  unsigned wrong_keys = listener_counters(meeting->listener).wrong_keys;
  if (wrong_keys > 0)
    return error_raise(mcclTimeout,
                       "start-up timed out after %.1f s: %s did not join, and the meeting point "
                       "refused %u handshake%s with another key; give every rank the same "
                       "MCCL_KEY_FILE",
                       waited_s, list.text, wrong_keys, wrong_keys == 1 ? "" : "s");
  return error_raise(mcclTimeout,
                     "start-up timed out after %.1f s: %s did not join; see that all %d ranks "
                     "start and can reach %s, or raise MCCL_TIMEOUT",
                     waited_s, list.text, meeting->ranks, process_name_own().host);
}

static void dismiss_all(struct rendezvous_server *meeting) {
  stop_listening(meeting);
  for (struct guest *guest = LIST_FIRST(&meeting->guests), *next; guest; guest = next) {
    next = LIST_NEXT(guest, link);
    channel_close(guest->channel);
    free(guest);
  }
  LIST_INIT(&meeting->guests);
  meeting->phase = CLOSING;
}

static void on_deadline(void *context) {
  struct rendezvous_server *meeting = context;
  if (meeting->phase == CLOSING || !meeting->seats) {
    dismiss_all(meeting);
    return;
  }
  fail(meeting, name_the_missing(meeting));
  stop_listening(meeting);
}

mcclResult_t rendezvous_server_open(struct loop *loop, struct rendezvous_address *venue,
                                    uint64_t timeout_ns, struct rendezvous_server **meeting,
                                    bool *taken) {
  *taken = false;
  struct rendezvous_server *made = malloc(sizeof *made);
  if (!made) return error_no_memory();
  *made = (struct rendezvous_server){.recurring = venue->recurring,
                                     .alarm = timer_open(loop, on_deadline, made),
                                     .opened_ns = clock_now_ns(),
                                     .welcome = {.one_machine = true, .host_rank = -1}};
  struct listener_options options = {.key = venue->key,
                                     .everywhere = venue->everywhere,
                                     .ports = venue->ports,
                                     .context = made,
                                     .on_channel = on_channel,
                                     .on_no_descriptors = on_no_descriptors};
  mcclResult_t result =
      made->alarm && keys_random(&made->welcome.secret, SECRET_BYTES)
          ? listener_open(loop, &venue->endpoint, &options, &made->listener, taken)
          : error_no_memory();
  keys_wipe(&options.key, sizeof options.key);
  if (result != mcclSuccess) {
    rendezvous_server_close(made);
    return result;
  }
  set_deadline(made, deadline_after(timeout_ns));
  *meeting = made;
  return mcclSuccess;
}

void rendezvous_server_close(struct rendezvous_server *meeting) {
  if (!meeting) return;
  dismiss_all(meeting);
  timer_close(meeting->alarm);
  free(meeting->seats);
  free(meeting->parts);
  free(meeting->answer);
  keys_wipe(meeting, sizeof *meeting);
  free(meeting);
}

bool rendezvous_server_is_over(const struct rendezvous_server *meeting) {
  return meeting->phase == CLOSING && !meeting->listener && LIST_EMPTY(&meeting->guests);
}
