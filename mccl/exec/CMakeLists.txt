target_sources(mccl_objects PRIVATE
  autotune.c
  buffer_codec_boxes.c
  buffer_codec_mx.c
  executor.c
  matcher.c
  plan_cache.c
  ready_steps.c
  short_call.c
  slice.c
  step.c
  step_staged.c
  transfer.c
)
