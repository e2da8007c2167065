target_sources(mccl_objects PRIVATE doorbell.c ring.c shm.c)
