add_executable(mccl_cli
  bench/bench.c
  bench/elements.c
  bench/measure.c
  bench/operations.c
  bench/options.c
  bench/pattern.c
  bench/report.c
  bench/sweep.c
  binding.c
  command.c
  info.c
  keygen.c
  launch.c
  main.c
  orphans.c
  run.c
  smi.c
  smi_report.c
  supervisor.c
  ../base/text.c
)
set_target_properties(mccl_cli PROPERTIES OUTPUT_NAME mccl)
target_include_directories(mccl_cli PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(mccl_cli PRIVATE mccl PkgConfig::LIBUV Threads::Threads m)
