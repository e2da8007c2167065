target_sources(mccl_objects PRIVATE
  consensus.c
  consensus_service.c
  control.c
  detector.c
  group_state.c
  group_table.c
  liveness.c
  overlay.c
  peers.c
  peers_state.c
  router.c
  signals.c
)
