target_sources(mccl_objects PRIVATE
  context.c
  host_discovery.c
  progress_thread.c
  signalling.c
  stripe.c
  stripe_set.c
  transports.c
  wait_set.c
)
