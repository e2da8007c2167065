# Only libibverbs' header is needed to build; the library is looked for at run time.
option(MCCL_WITH_VERBS "Support RDMA devices where libibverbs is installed" ON)
unset(MCCL_VERBS_FOUND CACHE)
if(MCCL_WITH_VERBS)
  include(CheckCSourceCompiles)
  check_c_source_compiles("#include <infiniband/verbs.h>
    int main(void) { return IBV_FORK_DISABLED; }" MCCL_VERBS_FOUND) # rdma-core 35 or later
endif()
if(MCCL_VERBS_FOUND)
  set(verbs_sources verbs.c verbs_address.c verbs_devices.c verbs_events.c verbs_library.c
    verbs_port.c verbs_queues.c verbs_routes.c)
else()
  set(verbs_sources verbs_absent.c)
endif()
target_sources(mccl_objects PRIVATE ${verbs_sources})
