target_sources(mccl_objects PRIVATE
  algorithms/algorithms.c
  algorithms/bruck.c
  algorithms/mesh.c
  algorithms/ring.c
  algorithms/tree.c
  algorithms/two_level.c
  choice.c
  cost.c
  plan.c
  signature.c
  topology.c
  tuning.c
)
