# What tests with real processes share. A program that links it also links mccl or mccl_internal.
add_library(test_support STATIC EXCLUDE_FROM_ALL
  bulk.c
  check.c
  check_calls.c
  container.c
  job.c
  launch.c
  rank.c
  reference.c
  shell.c
  testnet.c
  trial.c
  usage.c
)
target_include_directories(test_support PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(test_support PUBLIC PkgConfig::CMOCKA Threads::Threads m)
