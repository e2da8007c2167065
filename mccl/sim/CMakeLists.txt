# The simulator's engine. It is no part of the library.
add_library(mccl_sim_engine OBJECT
  communicator.c
  datagram.c
  events.c
  faults.c
  fiber.c
  fingerprints.c
  job.c
  port.c
  prefetch.c
  queues.c
  rank.c
  spine.c
  wire.c
)
target_link_libraries(mccl_sim_engine PUBLIC mccl_objects)
