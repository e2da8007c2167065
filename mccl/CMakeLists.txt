target_sources(mccl_objects PRIVATE
  error.c
  info.c
  log.c
  mx_api.c
  setting_kinds.c
  settings.c
  spelling.c
  thread.c
  tile.c
)
add_subdirectory(bootstrap)
add_subdirectory(kernels)
