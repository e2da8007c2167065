# What mccl and mccl-sim share.
add_library(mccl_cli_shared OBJECT
  bench/elements.c
  bench/measure.c
  bench/operations.c
  bench/options.c
  bench/pattern.c
  bench/report.c
  bench/sweep.c
  command.c
)
target_include_directories(mccl_cli_shared PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(mccl_cli_shared PUBLIC PkgConfig::LIBUV m)

add_executable(mccl_cli
  bench/bench.c
  bench/rank.c
  binding.c
  info.c
  keygen.c
  launch.c
  main.c
  orphans.c
  run.c
  run_dir.c
  sim.c
  smi.c
  smi_report.c
  supervisor.c
  ../base/text.c
)
set_target_properties(mccl_cli PROPERTIES OUTPUT_NAME mccl)
target_link_libraries(mccl_cli PRIVATE mccl_cli_shared mccl Threads::Threads)

# This has the library's own objects, except that mccl/sim/lengths.c stands in for the cipher, and
# can skip the work on payloads.
add_executable(mccl_sim
  sim/flags.c
  sim/main.c
  sim/memory.c
  sim/run.c
  sim/setup.c
  sim/trace.c
  sim/units.c
  ../sim/lengths.c
  "$<FILTER:$<TARGET_OBJECTS:mccl_objects>,EXCLUDE,/crypto/(aead|provider_[a-z_]*)[.]c[.]o$>"
)
set_target_properties(mccl_sim PROPERTIES OUTPUT_NAME mccl-sim)
target_link_libraries(mccl_sim PRIVATE mccl_cli_shared mccl_sim_engine)
target_link_options(mccl_sim PRIVATE
  LINKER:--wrap=memcpy,--wrap=reduce_find
  LINKER:--wrap=reduce_copy_streaming,--wrap=reduce_copy_twice)
