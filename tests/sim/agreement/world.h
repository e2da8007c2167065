/* Processes that recover again and again, on virtual time and a network that splits. They run the
 * library's consensus and its majority rule. The steps of a shrink around those, and the control
 * plane below them, are modelled. Sets of processes are bits. */
#ifndef TESTS_SIM_AGREEMENT_WORLD_H
#define TESTS_SIM_AGREEMENT_WORLD_H

#include <sys/param.h>

#include "mccl/control/consensus.h"
#include "mccl/control/majority.h"
#include "mccl/sim/require.h"
#include "transport/os/clock.h"

enum { MAX_PROCESSES = 9, MAX_INSTANCES = 128, MAX_COMMS = 512, MAX_ROUNDS = 64 };

#define TIMEOUT_NS (6 * NS_PER_S)

/* Its ranks keep the numbers of their processes. */
struct comm {
  int parent;
  unsigned members, holders; /* a holder's shrink has returned it */
  unsigned joiners;          /* those that are at its rendezvous */
  bool has_started;
};

struct instance {
  int comm;
  struct consensus_group group;
  struct consensus *consensus;
  int rounds; /* that this process has collected */
  uint64_t outcomes[MAX_ROUNDS];
};

struct process {
  enum { IDLE, AGREEING, VOTING_READY, JOINING, VOTING_JOINED, FINISHED } step;
  bool is_dead;
  uint64_t paused_until_ns;
  uint64_t step_ns, wake_ns;
  int comm, child, tries;
  bool has_joined, picks_own_list;
  unsigned survivors;
  struct majority majority;
  struct instance *waits_in;

  /* Its control plane. */
  uint64_t host_timeout_ns;
  uint64_t heard_ns[MAX_PROCESSES];
  unsigned known_dead;
  unsigned lost[MAX_COMMS];
  struct instance instances[MAX_INSTANCES];
  int instance_count;
};

struct packet {
  struct packet *next;
  int from, to, comm;
  uint64_t due_ns;
  bool says_lost; /* in place of a message */
  struct consensus_message message;
};

struct world {
  uint64_t seed, random, now_ns;
  uint64_t fault_ns; /* when the network or a process last changed */
  int count;
  bool asks_majority;
  bool relays;           /* messages go round a cut, if there is a way */
  bool expects_one_view; /* no fault parts two living processes */
  bool changes_sides;    /* the network is always in two parts, and processes move between them */
  unsigned side;
  uint64_t delay_ns;
  unsigned cut_to[MAX_PROCESSES]; /* what this process sends does not reach those */
  struct process processes[MAX_PROCESSES];
  struct comm comms[MAX_COMMS];
  int comm_count;
  struct packet *packets;
};

#define HOLDS(condition, format, ...)                                                              \
  REQUIRE(condition, "seed %" PRIu64 ": " format, world->seed, ##__VA_ARGS__)

static inline bool has(unsigned set, int process) { return set >> process & 1; }
struct rank_set to_rank_set(unsigned set);

/* In network.c. */
bool is_linked(const struct world *world, int a, int b);
bool can_talk(const struct world *world, int from, int to);
struct instance *find_instance(struct world *world, int self, int comm,
                               const struct consensus_group *group);
unsigned gone_for(const struct world *world, int self, int comm);
/* One turn of a process's control thread. It returns when the next is due. */
uint64_t serve_control(struct world *world, int self);
/* Delivers one packet that is due, and returns its receiver. Otherwise it returns -1, and brings
 * `next_ns` forward. */
int deliver_packet(struct world *world, uint64_t *next_ns);

/* In program.c. Returns whether the process has moved on. */
bool run_program(struct world *world, int self);

#endif
