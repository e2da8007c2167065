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
    LABELS "${labels}" TIMEOUT 600 SKIP_RETURN_CODE 77 ENVIRONMENT MCCL_SOCKET_IFNAME=lo)
endforeach()
target_sources(binding_test PRIVATE ${PROJECT_SOURCE_DIR}/mccl/cli/binding.c)

# A host may have only release 1 of intel-ipsec-mb, whatever the build had. An empty file hides 2.
set(hiding ${CMAKE_CURRENT_BINARY_DIR}/no-ipsec-mb-2)
file(WRITE ${hiding}/libIPSec_MB.so.2 "")
string(JOIN : library_path ${hiding} $ENV{LD_LIBRARY_PATH})
add_test(NAME aead_with_older_library_test COMMAND aead_test)
set_tests_properties(aead_with_older_library_test PROPERTIES
  LABELS unit ENVIRONMENT LD_LIBRARY_PATH=${library_path})
