# Measurements, which are built with the tests but judge nothing.
add_executable(kernels_bench kernels_bench.c)
target_include_directories(kernels_bench PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(kernels_bench PRIVATE mccl m)

add_executable(recovery_bench recovery_bench.c)
target_link_libraries(recovery_bench PRIVATE test_support mccl)

add_executable(stripes_bench stripes_bench.c)
target_link_libraries(stripes_bench PRIVATE mccl_internal)
