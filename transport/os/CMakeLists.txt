target_sources(mccl_objects PRIVATE
  address.c
  error_text.c
  event_count.c
  fork_guard.c
  interfaces.c
  standard_streams.c
  tcp_dial.c
)
