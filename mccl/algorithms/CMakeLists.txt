target_sources(mccl_objects PRIVATE mesh.c ring.c tree.c two_level.c)
