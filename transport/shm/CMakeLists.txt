target_sources(mccl_objects PRIVATE
  arena.c
  doorbell.c
  ring.c
  shm.c
  zero_copy.c
)
