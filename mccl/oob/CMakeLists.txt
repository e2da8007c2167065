target_sources(mccl_objects PRIVATE
  channel.c
  codec.c
  connector.c
  endpoint.c
  hello.c
  listener.c
  loop.c
  messages.c
  rank_names.c
  system_calls.c
  tcp_watch.c
)
