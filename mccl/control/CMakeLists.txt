target_sources(mccl_objects PRIVATE
  consensus.c
  consensus_service.c
  control.c
  peers.c
)
