add_executable(simulator
  chatter.c side_groups.c cipher_watch.c cluster.c cubic.c executor_seed.c fault_seed.c
  main.c middleboxes.c monitor.c rates.c traversal_seed.c worker.c)
target_link_libraries(simulator PRIVATE mccl_sim_engine mccl_internal)
# cipher_watch.c stands between the protocol and the real cipher.
target_link_options(simulator PRIVATE
  LINKER:--wrap=aead_create,--wrap=aead_destroy,--wrap=aead_seal,--wrap=aead_open)

function(add_simulation name labels)
  add_test(NAME sim_${name} COMMAND simulator ${ARGN})
  set_tests_properties(sim_${name} PROPERTIES LABELS "${labels}" TIMEOUT 300 SKIP_RETURN_CODE 77)
endfunction()

add_simulation(first_faults "" faults 0 40)
add_simulation(more_faults slow faults 40 360)
add_simulation(traversal "" traversal 0 100)
add_simulation(executor "" executor 0 100)
add_simulation(more_executor slow executor 100 900)
foreach(scenario 128-ranks 8-ranks long-link stock-buffer incast ecn small-buffer shared-switch shared-host
    shared-stream slow-link random-loss narrowing two-way rails ocean far-jitter far-loss far-reorder
    policed four-sites beside-cubic beside-bursts beside-four drops-ecn drops-batches)
  add_simulation(${scenario} slow rates ${scenario})
endforeach()

add_subdirectory(agreement)
