target_sources(mccl_objects PRIVATE
  error.c
  log.c
  thread.c
)
add_subdirectory(bootstrap)
add_subdirectory(kernels)
