#include "tests/verbs/stand_in.h"

#include <arpa/inet.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum { MAX_OBJECTS = 64, QUEUE_SLOTS = 1024, GRH_BYTES = 40, LID = 7 };

struct context {
  struct ibv_context base;
  int event_writer; /* events pass through a pipe */
  bool needs_grh;
};

struct completion_queue {
  struct ibv_cq base;
  struct ibv_wc entries[QUEUE_SLOTS];
  unsigned added, taken;
  bool is_armed;
};

struct pair {
  struct ibv_qp base;
  uint32_t key;
  bool is_ruined;
  struct {
    uint64_t id;
    char *bytes;
  } receives[QUEUE_SLOTS];
  unsigned posted, filled;
};

struct handle {
  struct ibv_ah base;
  struct ibv_ah_attr attributes;
};

struct stand_in stand_in = {.gids = {"::ffff:127.0.0.1"}};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct context *contexts[MAX_OBJECTS];
static unsigned context_count;
static struct pair *pairs[MAX_OBJECTS]; /* by number, which is never used twice */

static void unlock(pthread_mutex_t **held) { pthread_mutex_unlock(*held); }
// NOLINTBEGIN(bugprone-macro-parentheses): it is a declaration.
#define LOCK_UNTIL_RETURN                                                                          \
  __attribute__((cleanup(unlock), unused)) pthread_mutex_t *held =                                 \
      (pthread_mutex_lock(&lock), &lock)
// NOLINTEND(bugprone-macro-parentheses)

static void *make(size_t bytes) {
  void *object = calloc(1, bytes);
  if (!object) abort();
  return object;
}

/* ---- The data path ---- */

static void complete(struct ibv_cq *base, struct ibv_wc completion) {
  struct completion_queue *queue = (struct completion_queue *)base;
  queue->entries[queue->added++ % QUEUE_SLOTS] = completion;
  if (queue->is_armed) eventfd_write(base->channel->fd, 1);
  queue->is_armed = false;
}

static int poll_cq(struct ibv_cq *base, int capacity, struct ibv_wc *completions) {
  LOCK_UNTIL_RETURN;
  struct completion_queue *queue = (struct completion_queue *)base;
  int count = 0;
  while (count < capacity && queue->taken != queue->added)
    completions[count++] = queue->entries[queue->taken++ % QUEUE_SLOTS];
  return count;
}

static int req_notify_cq(struct ibv_cq *base, int solicited_only) {
  LOCK_UNTIL_RETURN;
  ((struct completion_queue *)base)->is_armed = !solicited_only;
  return 0;
}

static char *bytes_of(const struct ibv_sge *sge) {
  return (char *)(uintptr_t)sge->addr; // NOLINT(performance-no-int-to-ptr): verbs' own form
}

static int post_recv(struct ibv_qp *base, struct ibv_recv_wr *request, struct ibv_recv_wr **bad) {
  LOCK_UNTIL_RETURN;
  struct pair *pair = (struct pair *)base;
  for (*bad = NULL; request; request = request->next, pair->posted++) {
    pair->receives[pair->posted % QUEUE_SLOTS].id = request->wr_id;
    pair->receives[pair->posted % QUEUE_SLOTS].bytes = bytes_of(request->sg_list);
  }
  return 0;
}

static void deliver(const struct pair *from, const struct ibv_send_wr *request) {
  const struct ibv_ah_attr *route = &((struct handle *)request->wr.ud.ah)->attributes;
  struct pair *to = pairs[request->wr.ud.remote_qpn % MAX_OBJECTS];
  if (!to || to->base.state != IBV_QPS_RTS || to->key != request->wr.ud.remote_qkey ||
      to->filled == to->posted || !stand_in.gids[route->grh.sgid_index] ||
      (((struct context *)to->base.context)->needs_grh && !route->is_global))
    return;
  unsigned slot = to->filled++ % QUEUE_SLOTS;
  uint32_t size = request->num_sge ? request->sg_list->length : 0;
  if (size) memcpy(to->receives[slot].bytes + GRH_BYTES, bytes_of(request->sg_list), size);
  bool has_immediate = request->opcode == IBV_WR_SEND_WITH_IMM;
  complete(to->base.recv_cq, (struct ibv_wc){.wr_id = to->receives[slot].id,
                                             .byte_len = GRH_BYTES + size,
                                             .src_qp = from->base.qp_num,
                                             .imm_data = has_immediate ? request->imm_data : 0,
                                             .wc_flags = has_immediate ? IBV_WC_WITH_IMM : 0});
  stand_in.datagrams_delivered++;
}

static int post_send(struct ibv_qp *base, struct ibv_send_wr *request, struct ibv_send_wr **bad) {
  LOCK_UNTIL_RETURN;
  for (*bad = NULL; request && base->state == IBV_QPS_RTS; request = request->next) {
    deliver((struct pair *)base, request);
    if (request->send_flags & IBV_SEND_SIGNALED)
      complete(base->send_cq, (struct ibv_wc){.wr_id = request->wr_id});
  }
  return 0;
}

/* ---- The device ---- */

static struct ibv_device card = {.name = "card0", .transport_type = IBV_TRANSPORT_IB};
static struct ibv_device *cards[] = {&card, NULL};

struct ibv_device **(ibv_get_device_list)(int *num_devices) {
  if (num_devices) *num_devices = 1;
  return cards;
}

void ibv_free_device_list(struct ibv_device **list) { (void)list; }
enum ibv_fork_status ibv_is_fork_initialized(void) { return IBV_FORK_UNNEEDED; }
int ibv_fork_init(void) { return 0; }

struct ibv_context *ibv_open_device(struct ibv_device *device) {
  LOCK_UNTIL_RETURN;
  int ends[2];
  if (context_count == MAX_OBJECTS || pipe(ends) != 0) abort();
  struct context *context = contexts[context_count++] = make(sizeof *context);
  *context = (struct context){{.device = device,
                               .async_fd = ends[0],
                               .ops = {.poll_cq = poll_cq,
                                       .req_notify_cq = req_notify_cq,
                                       .post_send = post_send,
                                       .post_recv = post_recv}},
                              ends[1],
                              stand_in.needs_grh};
  return &context->base;
}

int ibv_close_device(struct ibv_context *context) {
  LOCK_UNTIL_RETURN;
  for (unsigned i = 0; i < context_count; i++)
    if (contexts[i] == (struct context *)context) contexts[i] = contexts[--context_count];
  close(context->async_fd);
  close(((struct context *)context)->event_writer);
  free(context);
  return 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr) {
  (void)context;
  device_attr->phys_port_cnt = 1 + stand_in.extra_ports;
  return 0;
}

int(ibv_query_port)(struct ibv_context *context, uint8_t port_num,
                    struct _compat_ibv_port_attr *port_attr) {
  (void)port_num;
  *(struct ibv_port_attr *)port_attr = (struct ibv_port_attr){
      .state = IBV_PORT_ACTIVE,
      .active_mtu = IBV_MTU_4096,
      .gid_tbl_len = STAND_IN_GIDS,
      .lid = stand_in.is_infiniband ? LID : 0,
      .flags = ((struct context *)context)->needs_grh ? IBV_QPF_GRH_REQUIRED : 0};
  return 0;
}

// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): libibverbs' own name
int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port_num, uint32_t gid_index,
                      struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size) {
  (void)context, (void)port_num, (void)flags, (void)entry_size;
  if (gid_index >= STAND_IN_GIDS || !stand_in.gids[gid_index]) return ENODATA;
  *entry = (struct ibv_gid_entry){.gid_index = gid_index,
                                  .gid_type = stand_in.is_infiniband ? IBV_GID_TYPE_IB
                                                                     : IBV_GID_TYPE_ROCE_V2};
  return inet_pton(AF_INET6, stand_in.gids[gid_index], entry->gid.raw) == 1 ? 0 : EINVAL;
}

/* ---- Events ---- */

static void raise_on(const struct ibv_context *context, struct ibv_async_event event) {
  if (write(((const struct context *)context)->event_writer, &event, sizeof event) < 0) abort();
}

void stand_in_raise(enum ibv_event_type type, int port_number) {
  LOCK_UNTIL_RETURN;
  for (unsigned i = 0; i < context_count; i++)
    raise_on(&contexts[i]->base, (struct ibv_async_event){{.port_num = port_number}, type});
}

void stand_in_break_pair(uint32_t number) {
  LOCK_UNTIL_RETURN;
  struct ibv_qp *pair = &pairs[number]->base;
  pair->state = IBV_QPS_ERR;
  raise_on(pair->context, (struct ibv_async_event){{.qp = pair}, IBV_EVENT_QP_FATAL});
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event) {
  if (read(context->async_fd, event, sizeof *event) < 0) return -1;
  __atomic_fetch_add(&stand_in.unacknowledged_events, 1, __ATOMIC_RELAXED);
  return 0;
}

void ibv_ack_async_event(struct ibv_async_event *event) {
  (void)event;
  __atomic_fetch_sub(&stand_in.unacknowledged_events, 1, __ATOMIC_RELAXED);
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context) {
  eventfd_t count;
  *cq = *cq_context = NULL;
  return eventfd_read(channel->fd, &count);
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned nevents) { (void)cq, (void)nevents; }

/* ---- Objects ---- */

static int destroy(void *object) {
  free(object);
  return 0;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) {
  struct ibv_pd *domain = make(sizeof *domain);
  domain->context = context;
  return domain;
}

struct ibv_mr *(ibv_reg_mr)(struct ibv_pd *pd, void *addr, size_t length, int access) {
  (void)pd, (void)addr, (void)length, (void)access;
  return make(sizeof(struct ibv_mr));
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context) {
  struct ibv_comp_channel *channel = make(sizeof *channel);
  *channel = (struct ibv_comp_channel){.context = context, .fd = eventfd(0, EFD_CLOEXEC)};
  return channel;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
                             struct ibv_comp_channel *channel, int comp_vector) {
  (void)cq_context, (void)comp_vector;
  struct completion_queue *queue = make(sizeof *queue);
  queue->base = (struct ibv_cq){.context = context, .channel = channel, .cqe = cqe};
  return &queue->base;
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr) {
  LOCK_UNTIL_RETURN;
  errno = EINVAL;
  if (((struct context *)pd->context)->needs_grh && !attr->is_global) return NULL;
  struct handle *handle = make(sizeof *handle);
  stand_in.latest_handle = handle->attributes = *attr;
  return &handle->base;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr) {
  LOCK_UNTIL_RETURN;
  if (++stand_in.pairs_created == MAX_OBJECTS) abort();
  struct pair *pair = pairs[stand_in.pairs_created] = make(sizeof *pair);
  pair->base = (struct ibv_qp){.context = pd->context,
                               .send_cq = qp_init_attr->send_cq,
                               .recv_cq = qp_init_attr->recv_cq,
                               .qp_num = stand_in.pairs_created};
  return &pair->base;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask) {
  LOCK_UNTIL_RETURN;
  struct pair *pair = (struct pair *)qp;
  if (attr->qp_state == IBV_QPS_RESET) {
    pair->is_ruined = stand_in.cannot_reset;
    pair->posted = pair->filled = 0;
  } else if (pair->is_ruined || stand_in.is_down || attr->qp_state != qp->state + 1) {
    return EINVAL;
  }
  if (attr_mask & IBV_QP_QKEY) pair->key = attr->qkey;
  qp->state = attr->qp_state;
  return 0;
}

int ibv_destroy_qp(struct ibv_qp *qp) {
  LOCK_UNTIL_RETURN;
  pairs[qp->qp_num] = NULL;
  return destroy(qp);
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel) {
  close(channel->fd);
  return destroy(channel);
}

int ibv_destroy_ah(struct ibv_ah *ah) { return destroy(ah); }
int ibv_destroy_cq(struct ibv_cq *cq) { return destroy(cq); }
int ibv_dereg_mr(struct ibv_mr *mr) { return destroy(mr); }
int ibv_dealloc_pd(struct ibv_pd *pd) { return destroy(pd); }
