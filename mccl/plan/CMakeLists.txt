target_sources(mccl_objects PRIVATE
  algorithms/mesh.c
  algorithms/ring.c
  algorithms/tree.c
  algorithms/two_level.c
  plan.c
  signature.c
  topology.c
  tuning.c
)
