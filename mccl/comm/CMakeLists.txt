target_sources(mccl_objects PRIVATE
  comm.c
  config.c
  health.c
  host_discovery.c
  join.c
  operation.c
  operators.c
  progress.c
  progress_thread.c
  semaphore.c
  transports.c
  watchdog.c
)
