# The library with its private symbols in reach.
add_library(mccl_internal STATIC EXCLUDE_FROM_ALL)
target_link_libraries(mccl_internal PUBLIC mccl_objects)

add_subdirectory(unit)
add_subdirectory(support)
add_subdirectory(jobs)
add_subdirectory(cli)
add_subdirectory(bench)
if(MCCL_VERBS_FOUND)
  add_subdirectory(guest)
endif()
add_subdirectory(sim)
add_subdirectory(fuzz)
