target_sources(mccl_objects PRIVATE
  tcp.c
  tcp_pacing.c
  tcp_preface.c
  tcp_reader.c
  tcp_stream.c
)
