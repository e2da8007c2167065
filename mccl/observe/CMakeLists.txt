target_sources(mccl_objects PRIVATE
  discovery.c
  page.c
  page_file.c
  recorder.c
  trace.c
  trace_file.c
)
