target_sources(mccl_objects PRIVATE
  ip_address.c
)
add_subdirectory(udp)
add_subdirectory(tcp)
add_subdirectory(verbs)
