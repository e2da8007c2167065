target_sources(mccl_objects PRIVATE
  consensus.c
  consensus_service.c
  control.c
  group_state.c
  group_table.c
  peers.c
)
