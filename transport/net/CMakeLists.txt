target_sources(mccl_objects PRIVATE
  network.c
  network_group.c
  network_inbox.c
  network_paths.c
  network_peer.c
  network_ports.c
  network_progress.c
  network_traversal.c
  timer_heap.c
  unreachable.c
)
