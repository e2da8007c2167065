add_executable(all_reduce all_reduce.c)
target_link_libraries(all_reduce PRIVATE mccl)
