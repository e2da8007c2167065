target_sources(mccl_objects PRIVATE
  discovery.c
  page.c
  recorder.c
  trace.c
  trace_file.c
)
