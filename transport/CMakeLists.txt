target_sources(mccl_objects PRIVATE interfaces.c reason.c)
include(ports/verbs.cmake)
