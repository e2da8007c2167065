target_sources(mccl_objects PRIVATE
  bootstrap.c
  key_file.c
  launcher.c
  rendezvous_address.c
  rendezvous_server.c
  rendezvous_thread.c
  unique_id.c
)
