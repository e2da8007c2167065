add_executable(all_reduce all_reduce.c)
target_link_libraries(all_reduce PRIVATE mccl)

add_executable(elastic_training elastic_training.c)
target_link_libraries(elastic_training PRIVATE mccl)

pkg_check_modules(OPENBLAS QUIET IMPORTED_TARGET openblas)
if(OPENBLAS_FOUND)
  add_subdirectory(gather_gemm)
else()
  message(STATUS "OpenBLAS was not found, so the examples that multiply matrices are left out")
endif()
add_subdirectory(multi_tenant)
