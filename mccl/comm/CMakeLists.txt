target_sources(mccl_objects PRIVATE
  comm.c
  config.c
  driver.c
  health.c
  join.c
  links.c
  operation.c
  operators.c
  progress.c
  semaphore.c
  watchdog.c
)
