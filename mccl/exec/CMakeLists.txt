target_sources(mccl_objects PRIVATE
  autotune.c
  buffer_codec_boxes.c
  buffer_codec_mx.c
  executor.c
  matcher.c
  slice.c
  step.c
  step_short.c
  transfer.c
)
