target_sources(mccl_objects PRIVATE arena.c doorbell.c loan.c ring.c shm.c)
