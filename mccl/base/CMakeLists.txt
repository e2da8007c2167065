target_sources(mccl_objects PRIVATE
  arguments.c
  cpus.c
  error.c
  log.c
  process.c
  setting_kinds.c
  settings.c
  spelling.c
  text.c
  thread.c
  waker.c
)
