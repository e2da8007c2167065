target_sources(mccl_objects PRIVATE
  udp.c
  udp_receiver.c
)
