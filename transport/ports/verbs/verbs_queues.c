#include "transport/ports/verbs/verbs_queues.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "crypto/keys.h"
#include "transport/ports/verbs/verbs_library.h"

enum {
  /* The pool takes 0.7 MiB at an MTU of 1,024 and 2.5 MiB at 4,096. It is halved until it fits in
   * `ulimit -l`. */
  MAX_RECEIVE_SLOTS = 512,
  MIN_RECEIVE_SLOTS = 128,
  RECEIVES_PER_SEND = 4,
  INLINE_BYTES = 188,          /* with its header, fills four 64-byte blocks of an mlx5 request */
  QUEUE_KEY_MASK = 0x7FFFFFFF, /* keys with the top bit are privileged */
};

static void size_pool(struct verbs_queues *queues, unsigned receive_slots) {
  queues->receive_slots = receive_slots;
  queues->send_slots = receive_slots / RECEIVES_PER_SEND;
  queues->pool_bytes = (size_t)(queues->send_slots + receive_slots) * queues->address.mtu +
                       (size_t)receive_slots * VERBS_HEADROOM_BYTES;
}

static bool register_pool(struct verbs_queues *queues) {
  for (unsigned slots = MAX_RECEIVE_SLOTS; slots >= MIN_RECEIVE_SLOTS; slots /= 2) {
    size_pool(queues, slots);
    void *pool =
        mmap(NULL, queues->pool_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pool == MAP_FAILED) return false;
    queues->region = ibv.reg_mr(queues->domain, pool, queues->pool_bytes, IBV_ACCESS_LOCAL_WRITE);
    if (queues->region) {
      queues->pool = pool;
      return true;
    }
    munmap(pool, queues->pool_bytes);
  }
  return false;
}

static struct ibv_cq *create_completions(struct verbs_queues *queues, unsigned entries) {
  return ibv.create_cq(queues->context, (int)entries, NULL, queues->channel, 0);
}

static bool create_pair(struct verbs_queues *queues) {
  struct ibv_qp_init_attr attributes = {
      .qp_type = IBV_QPT_UD,
      .send_cq = queues->sent,
      .recv_cq = queues->received,
      .cap = {.max_send_wr = queues->send_slots,
              .max_recv_wr = queues->receive_slots,
              .max_send_sge = 1,
              .max_recv_sge = 1,
              .max_inline_data = INLINE_BYTES},
  };
  queues->pair = ibv.create_qp(queues->domain, &attributes);
  if (!queues->pair) { /* no query tells how much a device can send inline */
    attributes.cap.max_inline_data = 0;
    queues->pair = ibv.create_qp(queues->domain, &attributes);
  }
  if (!queues->pair) return false;
  queues->inline_bytes = attributes.cap.max_inline_data;
  queues->address.queue_pair = queues->pair->qp_num;
  return true;
}

static bool move_to(struct verbs_queues *queues, enum ibv_qp_state state, int fields) {
  struct ibv_qp_attr attributes = {
      .qp_state = state, .port_num = queues->port_number, .qkey = queues->address.queue_key};
  errno = ibv.modify_qp(queues->pair, &attributes, IBV_QP_STATE | fields);
  return errno == 0;
}

static void discard_completions(struct ibv_cq *queue) {
  struct ibv_wc completion;
  for (int i = 0; i < queue->cqe && ibv_poll_cq(queue, 1, &completion) > 0; i++) continue;
}

/* The pair must be new, or just reset. */
static bool start_pair(struct verbs_queues *queues) {
  discard_completions(queues->sent);
  discard_completions(queues->received);
  return move_to(queues, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY) &&
         move_to(queues, IBV_QPS_RTR, 0) && move_to(queues, IBV_QPS_RTS, IBV_QP_SQ_PSN);
}

/* Returns NULL on success. Otherwise it names the step that failed, and sets errno. */
static const char *create_all(struct verbs_queues *queues, struct ibv_device *device) {
  queues->context = ibv.open_device(device);
  if (!queues->context || fcntl(queues->context->async_fd, F_SETFL, O_NONBLOCK))
    return "open a context";
  queues->domain = ibv.alloc_pd(queues->context);
  if (!queues->domain) return "allocate a protection domain";
  if (!register_pool(queues)) return "register memory";
  queues->channel = ibv.create_comp_channel(queues->context);
  if (!queues->channel || fcntl(queues->channel->fd, F_SETFL, O_NONBLOCK))
    return "create a completion channel";
  queues->sent = create_completions(queues, queues->send_slots);
  queues->received = queues->sent ? create_completions(queues, queues->receive_slots) : NULL;
  if (!queues->received) return "create a completion queue";
  if (!create_pair(queues)) return "create a queue pair";
  return start_pair(queues) ? NULL : "start a queue pair";
}

/* An adapter's own queues are locked memory too, so any step can be the one that hits the limit. */
static bool explain(struct verbs_queues queues, const char *name, const char *step,
                    struct error_text *reason) {
  int code = errno;
  struct rlimit limit;
  if ((code == ENOMEM || code == EPERM) && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
      limit.rlim_cur != RLIM_INFINITY) {
    size_pool(&queues, MIN_RECEIVE_SLOTS);
    return error_text_set(
        reason,
        "cannot %s on %s: `ulimit -l` is %llu KiB, and each communicator needs at "
        "least %zu KiB of locked memory for each device; raise it with `ulimit -l "
        "unlimited` (in Docker, --ulimit memlock=-1)",
        step, name, (unsigned long long)limit.rlim_cur / 1024, queues.pool_bytes / 1024);
  }
  struct error_text action;
  error_text_set(&action, "%s on %s", step, name);
  errno = code;
  return error_text_from_errno(reason, action.text);
}

bool verbs_queues_open(struct verbs_queues *queues, const struct verbs_rail *rail,
                       struct error_text *reason) {
  queues->port_number = rail->port_number;
  queues->gid_index = rail->gid_index;
  queues->traffic_class = rail->traffic_class;
  queues->service_level = rail->service_level;
  queues->address = rail->address;
  /* Queue pair numbers are reused, so a random Q_Key keeps out an earlier job's datagrams. */
  if (!keys_random(&queues->address.queue_key, sizeof queues->address.queue_key))
    return error_text_set(reason, KEYS_NO_RANDOM_TEXT);
  queues->address.queue_key &= QUEUE_KEY_MASK;
  const char *failed_step = create_all(queues, rail->device);
  return !failed_step || explain(*queues, rail->about.name, failed_step, reason);
}

/* A reset keeps the pair's number. But Intel's irdma takes it as an error, and then refuses
 * INIT. */
bool verbs_queues_restart(struct verbs_queues *queues) {
  if (queues->pair && move_to(queues, IBV_QPS_RESET, 0) && start_pair(queues)) return true;
  verbs_queues_halt(queues);
  return create_pair(queues) && start_pair(queues);
}

void verbs_queues_halt(struct verbs_queues *queues) {
  if (queues->pair) ibv.destroy_qp(queues->pair);
  queues->pair = NULL;
}

void verbs_queues_close(struct verbs_queues *queues) {
  verbs_queues_halt(queues);
  if (queues->sent) ibv.destroy_cq(queues->sent);
  if (queues->received) ibv.destroy_cq(queues->received);
  if (queues->channel) ibv.destroy_comp_channel(queues->channel);
  if (queues->region) ibv.dereg_mr(queues->region);
  if (queues->pool) munmap(queues->pool, queues->pool_bytes);
  if (queues->domain) ibv.dealloc_pd(queues->domain);
  if (queues->context) ibv.close_device(queues->context);
}
