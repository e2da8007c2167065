/* The cost model's choices, and the size of the plans that they lead to. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "mccl/plan/choice.h"
#include "mccl/plan/topology.h"

static const enum collective EVEN_FORMS[] = {
    COLLECTIVE_ALL_REDUCE, COLLECTIVE_REDUCE, COLLECTIVE_REDUCE_SCATTER, COLLECTIVE_ALL_GATHER,
    COLLECTIVE_ALL_TO_ALL, COLLECTIVE_GATHER, COLLECTIVE_SCATTER};
enum { FORMS = sizeof EVEN_FORMS / sizeof *EVEN_FORMS };

struct job {
  struct topology topology;
  struct tuning tuning;
};

static struct job job_of(int ranks, int ranks_per_host, enum algorithm_choice setting) {
  int leaders[ranks];
  for (int rank = 0; rank < ranks; rank++) leaders[rank] = rank - rank % ranks_per_host;
  struct job job;
  assert_true(topology_init(&job.topology, 0, ranks, leaders));
  job.tuning = tuning_compute(&job.topology, setting, 0, (struct job_conditions){0});
  return job;
}

static struct choice choose(const struct job *job, enum collective collective, size_t count) {
  union signature signature = {.collective = (uint8_t)collective, .count = count};
  return choice_make(&job->tuning, &job->topology, &signature, sizeof(float), sizeof(float));
}

static bool is_bruck(struct choice choice) {
  return strncmp(algorithm_name(choice.algorithm), "bruck", strlen("bruck")) == 0;
}

static int messages_of(const struct job *job, struct choice choice, int rank) {
  struct topology topology = job->topology;
  topology.rank = rank;
  struct plan *plan = choice_build_plan(choice, &topology, 0);
  assert_non_null(plan);
  int messages = 0;
  for (int i = 0; plan && i < plan->operand_count; i++)
    messages += plan->operands[i].place == PLACE_PEER;
  plan_free(plan);
  return messages;
}

static void small_calls_among_many_ranks_take_few_messages(void **state) {
  (void)state;
  static const int shapes[][2] = {{256, 1}, {1000, 1}, {1024, 8}, {1023, 7}, {4096, 1}, {777, 777}};
  for (size_t s = 0; s < sizeof shapes / sizeof *shapes; s++) {
    int ranks = shapes[s][0];
    struct job job = job_of(ranks, shapes[s][1], ALGORITHM_AUTO);
    for (int form = 0; form < FORMS; form++)
      for (size_t count = 0; count <= 16; count += 8)
        for (int rank = 0; rank < ranks; rank = rank * 4 + 1)
          assert_in_range(messages_of(&job, choose(&job, EVEN_FORMS[form], count), rank), 1, 36);
    topology_free(&job.topology);
  }
}

static void middle_sizes_use_only_the_owners_that_have_data(void **state) {
  (void)state;
  struct job job = job_of(1024, 1, ALGORITHM_MESH);
  struct choice choice = choose(&job, COLLECTIVE_ALL_REDUCE, 10 * BLOCK_ALIGNMENT + 1);
  assert_int_equal(choice.algorithm, USE_mesh_all_reduce);
  assert_int_equal(choice.owners, 11);
  assert_int_equal(messages_of(&job, choice, 500), 2 * 11);
  topology_free(&job.topology);
}

static void large_calls_move_each_byte_the_least(void **state) {
  (void)state;
  for (int ranks = 4; ranks <= 4096; ranks *= 4) {
    struct job flat = job_of(ranks, 1, ALGORITHM_AUTO);
    struct job paired = job_of(ranks, 2, ALGORITHM_AUTO);
    for (size_t count = (size_t)1 << 28; count < (size_t)1 << 50; count <<= 10) {
      assert_int_equal(choose(&flat, COLLECTIVE_ALL_REDUCE, count).algorithm, USE_mesh_all_reduce);
      assert_int_equal(choose(&flat, COLLECTIVE_REDUCE, count).algorithm, USE_mesh_reduce);
      assert_int_equal(choose(&flat, COLLECTIVE_BROADCAST, count).algorithm, USE_ring_broadcast);
      assert_int_equal(choose(&paired, COLLECTIVE_ALL_REDUCE, count).algorithm,
                       USE_two_level_all_reduce);
    }
    topology_free(&flat.topology);
    topology_free(&paired.topology);
  }
}

static void small_calls_among_few_ranks_take_one_round(void **state) {
  (void)state;
  for (int ranks = 1; ranks <= 8; ranks++) {
    struct job job = job_of(ranks, ranks % 2 ? 1 : ranks, ALGORITHM_AUTO);
    assert_int_equal(choose(&job, COLLECTIVE_ALL_REDUCE, 2).algorithm, USE_mesh_all_reduce_once);
    assert_int_equal(choose(&job, COLLECTIVE_BARRIER, 0).algorithm, USE_mesh_barrier);
    for (int form = 0; form < FORMS; form++)
      for (size_t count = 1; count < 1 << 20; count *= 2)
        assert_false(is_bruck(choose(&job, EVEN_FORMS[form], count)));
    topology_free(&job.topology);
  }
}

static void uneven_forms_and_forced_algorithms_are_never_staged(void **state) {
  (void)state;
  struct job job = job_of(1024, 1, ALGORITHM_AUTO);
  for (int form = COLLECTIVE_REDUCE_SCATTER_V; form <= COLLECTIVE_ALL_TO_ALL_V; form++)
    assert_in_range(messages_of(&job, choose(&job, form, 0), 0), 1023, 2 * 1023);
  for (int form = 0; form < FORMS; form++) {
    job.tuning.choice = ALGORITHM_MESH;
    assert_false(is_bruck(choose(&job, EVEN_FORMS[form], 1)));
    job.tuning.choice = ALGORITHM_RING;
    assert_false(is_bruck(choose(&job, EVEN_FORMS[form], 1)));
  }
  topology_free(&job.topology);
}

static void staged_plans_need_bounded_scratch_memory(void **state) {
  (void)state;
  for (int ranks = 64; ranks <= 4096; ranks *= 4) {
    struct job job = job_of(ranks, 2, ALGORITHM_AUTO);
    job.tuning.costs.far.message_ps = UINT32_MAX; /* so that only the bound limits them */
    for (int form = 0; form < FORMS; form++) {
      for (size_t count = 1; count < 1 << 28; count *= 2) {
        struct choice choice = choose(&job, EVEN_FORMS[form], count);
        if (!is_bruck(choice)) continue;
        struct plan *plan = choice_build_plan(choice, &job.topology, 0);
        if (!plan) abort();
        size_t slots = 0;
        for (int kind = 0; kind < VALUE_KIND_COUNT; kind++) slots += (size_t)plan->slots[kind];
        assert_in_range(slots * choice.block_elements * sizeof(float), 1, MAX_STAGED_BYTES);
        plan_free(plan);
      }
    }
    topology_free(&job.topology);
  }
}

/* The tests on real ranks rely on this. */
static void three_dozen_ranks_run_brucks_algorithms(void **state) {
  (void)state;
  static const int shapes[][2] = {{33, 33}, {37, 37}, {37, 1}};
  for (size_t s = 0; s < sizeof shapes / sizeof *shapes; s++) {
    struct job job = job_of(shapes[s][0], shapes[s][1], ALGORITHM_AUTO);
    for (int form = 0; form < FORMS; form++)
      assert_true(is_bruck(choose(&job, EVEN_FORMS[form], 1)));
    assert_true(is_bruck(choose(&job, COLLECTIVE_ALL_REDUCE, 1500)));
    assert_true(choose(&job, COLLECTIVE_ALL_REDUCE, 1500).owners > 1);
    topology_free(&job.topology);
  }
}

static void links_of_small_tiles_are_deep_within_a_budget(void **state) {
  (void)state;
  static const struct {
    int ranks, ranks_per_host;
    uint32_t tile_kib, messages;
  } cases[] = {{2, 1, 60, 64},  {8, 1, 60, 16}, {64, 1, 16, 8},  {128, 1, 8, 16}, {256, 1, 4, 16},
               {256, 8, 4, 16}, {512, 1, 4, 8}, {1024, 1, 4, 4}, {256, 256, 4, 4}};
  for (size_t c = 0; c < sizeof cases / sizeof *cases; c++) {
    struct job job = job_of(cases[c].ranks, cases[c].ranks_per_host, ALGORITHM_AUTO);
    struct link_capacity capacity = job.tuning.capacity[CHANNEL_COLLECTIVE];
    assert_int_equal(capacity.message_bytes, cases[c].tile_kib << 10);
    assert_int_equal(capacity.messages, cases[c].messages);
    topology_free(&job.topology);
  }
}

static size_t room_in_links(int ranks, uint64_t round_trip_ms, uint64_t window_mib) {
  struct job job = job_of(ranks, 1, ALGORITHM_AUTO);
  struct job_conditions conditions = {.round_trip_ns = round_trip_ms * 1000000,
                                      .window_bytes = window_mib << 20};
  struct link_capacity capacity =
      tuning_compute(&job.topology, ALGORITHM_AUTO, 0, conditions).capacity[CHANNEL_COLLECTIVE];
  topology_free(&job.topology);
  return (size_t)(ranks - 1) * capacity.messages * capacity.message_bytes;
}

static void long_links_get_room_for_a_round_trip_within_the_window(void **state) {
  (void)state;
  for (int ranks = 3; ranks <= 24; ranks *= 2) {
    size_t usual = room_in_links(ranks, 0, 64);
    assert_int_equal(room_in_links(ranks, 2, 64), usual);
    assert_int_equal(room_in_links(ranks, 150, 1), usual);
    assert_in_range(room_in_links(ranks, 16, 64), 16 << 20, 20000000);
    assert_in_range(room_in_links(ranks, 150, 64), 28 << 20, 32 << 20);
  }
  assert_int_equal(room_in_links(2, 150, 64), room_in_links(2, 0, 64));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(long_links_get_room_for_a_round_trip_within_the_window),
      cmocka_unit_test(small_calls_among_many_ranks_take_few_messages),
      cmocka_unit_test(middle_sizes_use_only_the_owners_that_have_data),
      cmocka_unit_test(large_calls_move_each_byte_the_least),
      cmocka_unit_test(small_calls_among_few_ranks_take_one_round),
      cmocka_unit_test(uneven_forms_and_forced_algorithms_are_never_staged),
      cmocka_unit_test(staged_plans_need_bounded_scratch_memory),
      cmocka_unit_test(three_dozen_ranks_run_brucks_algorithms),
      cmocka_unit_test(links_of_small_tiles_are_deep_within_a_budget),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
