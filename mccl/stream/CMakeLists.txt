target_sources(mccl_objects PRIVATE
  group.c
  jobs.c
  overlap.c
  stream.c
)
