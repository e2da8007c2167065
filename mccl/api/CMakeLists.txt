target_sources(mccl_objects PRIVATE
  collectives.c
  communicator.c
  info.c
  init.c
  memory.c
  mx.c
  mx_collectives.c
  point_to_point.c
  recovery.c
  split.c
  tasks.c
  tile.c
  tile_commands.c
  tile_exchange.c
  uneven.c
)
