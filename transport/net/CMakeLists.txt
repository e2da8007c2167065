target_sources(mccl_objects PRIVATE
  network.c
  network_group.c
  network_peer.c
  network_ports.c
  network_progress.c
  timer_heap.c
)
