# Every MODULE_test.c below is one cmocka program. The folders mirror those of the library.
# Those that start threads get the label under which ThreadSanitizer runs them.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.c)
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE mccl_internal PkgConfig::CMOCKA)
  target_compile_definitions(${name} PRIVATE MCCL_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  add_test(NAME ${name} COMMAND ${name})
  file(STRINGS ${source} starts_threads REGEX "pthread_create")
  set(labels unit)
  if(starts_threads)
    list(APPEND labels threads)
  endif()
  set_tests_properties(${name} PROPERTIES
    LABELS "${labels}" TIMEOUT 300 SKIP_RETURN_CODE 77 ENVIRONMENT MCCL_SOCKET_IFNAME=lo)
endforeach()
target_sources(binding_test PRIVATE ${PROJECT_SOURCE_DIR}/mccl/cli/binding.c)
