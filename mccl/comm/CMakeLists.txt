target_sources(mccl_objects PRIVATE
  child.c
  comm.c
  config.c
  driver.c
  health.c
  join.c
  links.c
  members.c
  operation.c
  operators.c
  progress.c
  semaphore.c
  slice_runners.c
  watchdog.c
)
