target_sources(mccl_objects PRIVATE
  bootstrap.c
  key_file.c
  launcher.c
  launcher_process.c
  master_address.c
  rendezvous_address.c
  rendezvous_search.c
  rendezvous_server.c
  rendezvous_thread.c
  slurm.c
  unique_id.c
)
