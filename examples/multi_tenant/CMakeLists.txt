# Virtual engines. They are not installed, and use only MCCL's public API.
add_library(engines STATIC
  engines/cores.c engines/error.c engines/latency.c engines/lease.c engines/policy.c
  engines/runtime.c engines/table.c engines/table_file.c engines/tenant.c engines/thread_pool.c)
target_include_directories(engines PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(engines PUBLIC mccl Threads::Threads m)

add_library(engines_workload STATIC program/simulation.c program/workload.c)
target_link_libraries(engines_workload PUBLIC engines)

if(OPENBLAS_FOUND)
  add_executable(multi_tenant program/bench.c program/chain.c program/experiment.c program/main.c
    program/minilm.c program/model.c program/options.c program/processes.c program/report.c)
  target_link_libraries(multi_tenant PRIVATE engines_workload PkgConfig::OPENBLAS)
endif()
