#include "mccl/plan/choice.h"

#include <sys/param.h>

#include "mccl/kernels/mx.h"

enum {
  /* A staged call is neither pipelined nor cut into slices, so it is for small blocks only. */
  MAX_STAGED_BLOCK_BYTES = 16 << 10,
  /* Each further owner adds messages on every rank, so it should get at least a cache line. */
  MIN_STAGED_BLOCK_BYTES = 64,
  MAX_CANDIDATES = 5,
};

enum trait {
  FLAT = 1,       /* It suits a job that does not have two levels, and the MX forms. */
  TWO_LEVELS = 2, /* It suits the others. */
  ANY_LEVELS = FLAT | TWO_LEVELS,
  DIRECT = 4,  /* MCCL_ALGO=mesh allows it. */
  DIVIDED = 8, /* It divides the count among owners. */
  STAGED = 16,
};

struct candidate {
  enum algorithm algorithm;
  unsigned traits; /* 0 ends a list */
  int slots;       /* if it is staged: the most that it needs for each rank */
};

/* The first of equally fast candidates wins. */
static const struct family {
  struct candidate candidates[MAX_CANDIDATES];
  bool has_ring;
  enum algorithm ring;
} ALL_REDUCE = {{{USE_mesh_all_reduce_once, FLAT | DIRECT, 0},
                 {USE_mesh_all_reduce, FLAT | DIRECT | DIVIDED, 0},
                 {USE_two_level_all_reduce_once, TWO_LEVELS | DIRECT, 0},
                 {USE_two_level_all_reduce, TWO_LEVELS | DIRECT | DIVIDED, 0},
                 {USE_bruck_all_reduce, ANY_LEVELS | STAGED | DIVIDED, 4}},
                true,
                USE_ring_all_reduce},
  REDUCE = {{{USE_mesh_reduce_once, FLAT | DIRECT, 0},
             {USE_mesh_reduce, FLAT | DIRECT | DIVIDED, 0},
             {USE_two_level_reduce_once, TWO_LEVELS | DIRECT, 0},
             {USE_two_level_reduce, TWO_LEVELS | DIRECT | DIVIDED, 0},
             {USE_bruck_reduce, ANY_LEVELS | STAGED | DIVIDED, 5}},
            true,
            USE_ring_reduce},
  REDUCE_SCATTER = {{{USE_mesh_reduce_scatter, FLAT | DIRECT, 0},
                     {USE_two_level_reduce_scatter, TWO_LEVELS | DIRECT, 0},
                     {USE_bruck_reduce_scatter, ANY_LEVELS | STAGED, 3}},
                    true,
                    USE_ring_reduce_scatter},
  ALL_GATHER = {{{USE_mesh_all_gather, FLAT | DIRECT, 0},
                 {USE_two_level_all_gather, TWO_LEVELS | DIRECT, 0},
                 {USE_bruck_all_gather, ANY_LEVELS | STAGED, 1}},
                true,
                USE_ring_all_gather},
  ALL_TO_ALL = {{{USE_mesh_all_to_all, ANY_LEVELS | DIRECT, 0},
                 {USE_bruck_all_to_all, ANY_LEVELS | STAGED, 2}},
                true,
                USE_ring_all_to_all},
  BROADCAST = {{{USE_mesh_broadcast, ANY_LEVELS | DIRECT, 0},
                {USE_tree_broadcast, ANY_LEVELS, 0},
                {USE_ring_broadcast, ANY_LEVELS, 0}},
               true,
               USE_ring_broadcast},
  GATHER = {.candidates = {{USE_mesh_gather, ANY_LEVELS | DIRECT, 0},
                           {USE_bruck_gather, ANY_LEVELS | STAGED, 2}}},
  SCATTER = {.candidates = {{USE_mesh_scatter, ANY_LEVELS | DIRECT, 0},
                            {USE_bruck_scatter, ANY_LEVELS | STAGED, 2}}},
  IN_TURN = {.candidates = {{USE_mesh_all_gather_in_turn, ANY_LEVELS | DIRECT, 0}}},
  BARRIER = {.candidates = {{USE_mesh_barrier, ANY_LEVELS | DIRECT, 0},
                            {USE_tree_barrier, ANY_LEVELS | DIRECT, 0}}};

static const struct family *const families[COLLECTIVE_COUNT] = {
    [COLLECTIVE_ALL_REDUCE] = &ALL_REDUCE,
    [COLLECTIVE_REDUCE] = &REDUCE,
    [COLLECTIVE_REDUCE_SCATTER] = &REDUCE_SCATTER,
    [COLLECTIVE_REDUCE_SCATTER_V] = &REDUCE_SCATTER,
    [COLLECTIVE_BROADCAST] = &BROADCAST,
    [COLLECTIVE_ALL_GATHER] = &ALL_GATHER,
    [COLLECTIVE_ALL_GATHER_V] = &ALL_GATHER,
    [COLLECTIVE_SPLIT] = &ALL_GATHER,
    [COLLECTIVE_ALL_GATHER_SIGNAL] = &IN_TURN,
    [COLLECTIVE_GATHER] = &GATHER,
    [COLLECTIVE_GATHER_V] = &GATHER,
    [COLLECTIVE_SCATTER] = &SCATTER,
    [COLLECTIVE_SCATTER_V] = &SCATTER,
    [COLLECTIVE_ALL_TO_ALL] = &ALL_TO_ALL,
    [COLLECTIVE_ALL_TO_ALL_V] = &ALL_TO_ALL,
    [COLLECTIVE_BARRIER] = &BARRIER,
};

/* A call of count 0 keeps one owner, whose empty messages compare all ranks' signatures. */
static struct choice divide(struct candidate candidate, const union signature *signature, int ranks,
                            size_t element_bytes) {
  size_t count = signature->count;
  struct choice choice = {candidate.algorithm, ranks, count, signature->wire != 0};
  if (!(candidate.traits & DIVIDED)) return choice;
  size_t block = divided_block_elements(count, (size_t)ranks);
  if ((candidate.traits & STAGED) && !signature->wire)
    block = MAX(howmany(count, (size_t)ranks), MIN_STAGED_BLOCK_BYTES / element_bytes);
  choice.block_elements = MIN(block, count);
  choice.owners = count == 0 ? 1 : (int)howmany(count, block);
  return choice;
}

/* In an uneven form a rank knows only some of the sizes, so each block goes straight to a rank that
 * can check it. */
static bool is_allowed(struct candidate candidate, const struct tuning *tuning,
                       const struct topology *topology, const union signature *signature) {
  bool two_levels = topology_has_two_levels(topology) && !signature->wire;
  bool only_direct =
      tuning->choice != ALGORITHM_AUTO || collective_is_uneven(signature->collective);
  return (candidate.traits & (two_levels ? TWO_LEVELS : FLAT)) &&
         (!only_direct || (candidate.traits & DIRECT));
}

static bool fits_in_slots(struct candidate candidate, size_t block_bytes, int ranks) {
  return !(candidate.traits & STAGED) ||
         (block_bytes <= MAX_STAGED_BLOCK_BYTES &&
          block_bytes * (size_t)(candidate.slots * ranks) <= MAX_STAGED_BYTES);
}

struct choice choice_make(const struct tuning *tuning, const struct topology *topology,
                          const union signature *signature, size_t element_bytes,
                          size_t accumulator_bytes) {
  const struct family *family = families[signature->collective];
  int ranks = topology->ranks;
  /* A ring would quantize a value in an MX format again at each hop. */
  if (tuning->choice == ALGORITHM_RING && family->has_ring && !signature->wire) {
    struct candidate ring = {family->ring, family == &ALL_REDUCE ? DIVIDED : 0, 0};
    return divide(ring, signature, ranks, element_bytes);
  }

  struct candidate allowed[MAX_CANDIDATES];
  int count = 0;
  for (int i = 0; i < MAX_CANDIDATES; i++)
    if (is_allowed(family->candidates[i], tuning, topology, signature))
      allowed[count++] = family->candidates[i];

  struct choice best = {0};
  cost_t least = ~(cost_t)0;
  for (int i = 0; i < count; i++) {
    struct choice choice = divide(allowed[i], signature, ranks, element_bytes);
    if (count == 1 || ranks == 1) return choice;
    size_t wide_bytes = choice.block_elements * accumulator_bytes;
    if (signature->wire) wide_bytes = MAX(wide_bytes, MX_GROUP_MAX_BYTES);
    if (!fits_in_slots(allowed[i], wide_bytes, ranks)) continue;
    struct call_size size = {.bytes = signature->count * element_bytes,
                             .partial_bytes = signature->count * accumulator_bytes,
                             .block_bytes = choice.block_elements * element_bytes,
                             .tile_bytes = tuning->capacity[CHANNEL_COLLECTIVE].message_bytes,
                             .owners = choice.owners,
                             .is_quantized = signature->wire != 0};
    cost_t cost = cost_of(&tuning->costs, topology, choice.algorithm, &size);
    if (cost >= least) continue;
    least = cost;
    best = choice;
  }
  return best;
}

struct plan *choice_build_plan(struct choice choice, const struct topology *topology, int root) {
  struct topology chosen = *topology;
  chosen.root = root;
  chosen.owners = choice.owners;
  if (choice.ignores_hosts) chosen.hosts = 1;
  return plan_build(algorithm_function(choice.algorithm), &chosen);
}
