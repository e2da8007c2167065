target_sources(mccl_objects PRIVATE
  arguments.c
  cpus.c
  error.c
  fair_lock.c
  log.c
  machine.c
  multimap.c
  process.c
  range_set.c
  setting_kinds.c
  settings.c
  spelling.c
  text.c
  thread.c
  wait.c
  wait_policy.c
)
