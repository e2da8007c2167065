target_sources(mccl_objects PRIVATE
  area_pool.c
  arena.c
  doorbell.c
  mapping.c
  region.c
  reply_buffers.c
  ring.c
  segment.c
  shm.c
  zero_copy.c
)
