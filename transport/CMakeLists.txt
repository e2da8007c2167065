target_sources(mccl_objects PRIVATE reason.c)
