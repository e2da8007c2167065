add_executable(all_reduce all_reduce.c)
target_link_libraries(all_reduce PRIVATE mccl)

add_executable(elastic_training elastic_training.c)
target_link_libraries(elastic_training PRIVATE mccl)
