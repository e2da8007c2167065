target_sources(mccl_objects PRIVATE
  error_text.c
  fork_guard.c
  interfaces.c
  standard_streams.c
)
