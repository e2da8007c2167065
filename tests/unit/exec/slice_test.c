/* Calls that are cut into slices, on links in this process's memory. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>
#include <string.h>

#include "mccl/base/error.h"
#include "mccl/exec/executor.h"
#include "mccl/plan/topology.h"

enum { RANKS = 4, TILE_BYTES = 4096, SLOTS = 4, COUNT = 9001, MAX_PASSES = 100000 };
enum { UNWRITTEN = 0xff };

struct queue {
  struct slot {
    _Alignas(16) char payload[TILE_BYTES];
    struct link_header header;
    size_t bytes;
  } slots[SLOTS];
  size_t committed, released;
};

struct memory_link {
  struct link link;
  struct queue *out, *in;
};

static void *reserve(struct link *link, size_t bytes) {
  struct queue *out = ((struct memory_link *)link)->out;
  assert_true(bytes <= TILE_BYTES);
  return out->committed - out->released < SLOTS ? out->slots[out->committed % SLOTS].payload : NULL;
}

static void commit(struct link *link, const struct link_header *header, const void *payload,
                   size_t bytes) {
  struct queue *out = ((struct memory_link *)link)->out;
  struct slot *slot = &out->slots[out->committed++ % SLOTS];
  slot->header = *header;
  slot->bytes = bytes;
  if (bytes > 0) memmove(slot->payload, payload, bytes);
}

static bool peek(struct link *link, struct link_message *message) {
  struct queue *in = ((struct memory_link *)link)->in;
  struct slot *slot = &in->slots[in->released % SLOTS];
  *message = (struct link_message){&slot->header, slot->payload, slot->bytes};
  return in->released < in->committed;
}

static void release(struct link *link) { ((struct memory_link *)link)->in->released++; }

struct member {
  struct queue queues[RANKS]; /* by receiver */
  struct topology topology;
  struct call call;
  struct memory_link links[RANKS];
  struct executor executor;
  float input[RANKS * COUNT], output[RANKS * COUNT];
};

static struct member members[RANKS];

static struct link *open_link(void *context, int peer, enum link_channel channel) {
  static const struct link_ops ops = {reserve, commit, peek, release};
  struct member *member = context;
  (void)channel;
  member->links[peer] = (struct memory_link){
      {.ops = &ops}, &member->queues[peer], &members[peer].queues[member->topology.rank]};
  return &member->links[peer].link;
}

static void open_members(const int leaders[RANKS], enum algorithm_choice choice) {
  memset(members, 0, sizeof members);
  for (int rank = 0; rank < RANKS; rank++) {
    struct member *member = &members[rank];
    assert_true(topology_init(&member->topology, rank, RANKS, leaders));
    struct tuning tuning =
        tuning_compute(&member->topology, choice, TILE_BYTES, (struct job_conditions){0});
    tuning.capacity[CHANNEL_COLLECTIVE].messages = SLOTS;
    assert_int_equal(executor_init(&member->executor, &member->topology, &tuning,
                                   (struct link_source){.open = open_link, .context = member}),
                     mcclSuccess);
    for (int i = 0; i < RANKS * COUNT; i++) member->input[i] = 1.0F / (float)(1 + i % 811 + rank);
  }
}

static void close_members(void) {
  for (int rank = 0; rank < RANKS; rank++) {
    executor_free(&members[rank].executor);
    topology_free(&members[rank].topology);
  }
}

static struct block_layout lay_out(float *buffer, bool has_all_blocks) {
  size_t part = (COUNT / RANKS + SLICE_ALIGNMENT) / SLICE_ALIGNMENT * (size_t)SLICE_ALIGNMENT;
  return (struct block_layout){.base = (char *)buffer,
                               .total = has_all_blocks ? RANKS * COUNT : COUNT,
                               .stride = has_all_blocks ? COUNT : part};
}

struct form {
  enum collective collective;
  bool reduces, input_has_all_blocks, output_has_all_blocks;
};

static void make_calls(struct form form) {
  for (struct member *member = members; member < members + RANKS; member++) {
    memset(member->output, UNWRITTEN, sizeof member->output);
    member->call = (struct call){
        .signature = {.collective = form.collective, .type = mcclFloat32, .count = COUNT},
        .input = lay_out(member->input, form.input_has_all_blocks),
        .output = lay_out(member->output, form.output_has_all_blocks),
        .element_bytes = sizeof(float),
        .kernel = form.reduces ? reduce_find(mcclFloat32, mcclSum) : NULL};
  }
}

/* Returns the first error, or mcclSuccess once all have finished. */
static mcclResult_t finish_calls(void) {
  for (int pass = 0, unfinished = 1; unfinished > 0; pass++) {
    assert_true(pass < MAX_PASSES);
    unfinished = 0;
    for (struct member *member = members; member < members + RANKS; member++) {
      mcclResult_t result = executor_advance(&member->executor, &(bool){false});
      if (result != mcclSuccess && result != mcclInProgress) return result;
      unfinished += result == mcclInProgress;
    }
  }
  return mcclSuccess;
}

static void run_slice(struct slice slice) {
  for (struct member *member = members; member < members + RANKS; member++)
    assert_int_equal(executor_begin(&member->executor, &member->call, slice), mcclSuccess);
  assert_int_equal(finish_calls(), mcclSuccess);
}

/* Each slice runs on a blank output, which shows that no two write the same element. */
static void check_slices(struct form form, int count) {
  static uint32_t missing[RANKS][RANKS * COUNT], written[RANKS * COUNT];
  make_calls(form);
  run_slice((struct slice){0, 1});
  for (int rank = 0; rank < RANKS; rank++)
    memcpy(missing[rank], members[rank].output, sizeof missing[rank]);
  for (int index = count - 1; index >= 0; index--) {
    make_calls(form);
    run_slice((struct slice){index, count});
    for (int rank = 0; rank < RANKS; rank++) {
      memcpy(written, members[rank].output, sizeof written);
      for (int i = 0; i < RANKS * COUNT; i++) {
        if (written[i] == UINT32_MAX) continue;
        assert_int_equal(written[i], missing[rank][i]);
        missing[rank][i] = UINT32_MAX;
      }
    }
  }
  memset(written, UNWRITTEN, sizeof written);
  for (int rank = 0; rank < RANKS; rank++)
    assert_memory_equal(missing[rank], written, sizeof written);
}

static void slices_write_each_element_once_with_the_bits_of_the_whole_call(void **state) {
  (void)state;
  static const struct form forms[] = {
      {COLLECTIVE_ALL_REDUCE, true, false, false},    {COLLECTIVE_REDUCE, true, false, false},
      {COLLECTIVE_REDUCE_SCATTER, true, true, false}, {COLLECTIVE_BROADCAST, false, false, false},
      {COLLECTIVE_ALL_GATHER, false, false, true},    {COLLECTIVE_GATHER, false, false, true},
      {COLLECTIVE_SCATTER, false, true, false},       {COLLECTIVE_ALL_TO_ALL, false, true, true}};
  static const int hosts[][RANKS] = {{0, 0, 0, 0}, {0, 1, 2, 3}, {0, 0, 0, 3}, {0, 1, 0, 1}};
  for (size_t h = 0; h < sizeof hosts / sizeof *hosts; h++) {
    for (enum algorithm_choice choice = ALGORITHM_AUTO; choice <= ALGORITHM_RING; choice++) {
      open_members(hosts[h], choice);
      for (size_t f = 0; f < sizeof forms / sizeof *forms; f++) {
        check_slices(forms[f], 3);
        check_slices(forms[f], 16); /* The last slices of a block are empty. */
      }
      close_members();
    }
  }
}

static void slices_are_aligned_and_nearly_equal(void **state) {
  (void)state;
  for (size_t length = 0; length < 3000; length++) {
    for (int count = 1; count <= 16; count++) {
      size_t end = 0;
      for (int index = 0; index < count; index++) {
        struct element_range range = slice_of_block((struct slice){index, count}, length);
        assert_true(range.count == 0 || (range.offset == end && end % SLICE_ALIGNMENT == 0));
        assert_true(range.count <= length / count + SLICE_ALIGNMENT);
        end += range.count;
      }
      assert_int_equal(end, length);
    }
  }
}

static int count_for(enum collective collective, size_t bytes, int ranks, int hosts) {
  struct call call = {.signature = {.collective = collective, .count = bytes / 4},
                      .element_bytes = 4};
  return slice_count(&call, &(struct topology){.ranks = ranks, .hosts = hosts}, 4);
}

static void only_large_even_calls_are_cut(void **state) {
  (void)state;
  assert_int_equal(count_for(COLLECTIVE_ALL_REDUCE, 64 << 10, 4, 4), 1);
  assert_int_equal(count_for(COLLECTIVE_ALL_REDUCE, 1 << 20, 4, 4), 2);
  assert_int_equal(count_for(COLLECTIVE_ALL_REDUCE, 1 << 20, 4, 1), 1);
  assert_int_equal(count_for(COLLECTIVE_ALL_REDUCE, 8 << 20, 1024, 1024), 1);
  assert_int_equal(count_for(COLLECTIVE_ALL_REDUCE, 1 << 30, 4, 1), 4);
  assert_int_equal(count_for(COLLECTIVE_ALL_REDUCE, 1 << 30, 1, 1), 1);
  assert_int_equal(count_for(COLLECTIVE_ALL_GATHER, 512 << 10, 4, 4), 4);
  assert_int_equal(count_for(COLLECTIVE_ALL_TO_ALL_V, 1 << 30, 4, 4), 1);
  assert_int_equal(count_for(COLLECTIVE_ALL_GATHER_SIGNAL, 1 << 30, 4, 4), 1);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(slices_write_each_element_once_with_the_bits_of_the_whole_call),
      cmocka_unit_test(slices_are_aligned_and_nearly_equal),
      cmocka_unit_test(only_large_even_calls_are_cut),

  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
