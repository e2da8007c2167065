# The stand-in has libibverbs' own name, so the library's dlopen finds it already loaded.
add_library(stand_in_verbs SHARED stand_in.c)
target_include_directories(stand_in_verbs PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(stand_in_verbs PRIVATE Threads::Threads)
set_target_properties(stand_in_verbs PROPERTIES
  OUTPUT_NAME ibverbs SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(verbs_test verbs_test.c)
target_link_libraries(verbs_test PRIVATE test_support mccl_internal stand_in_verbs)
# An RPATH, unlike a RUNPATH, comes before any LD_LIBRARY_PATH that holds the real library.
target_link_options(verbs_test PRIVATE LINKER:--disable-new-dtags)
add_test(NAME verbs_test COMMAND verbs_test)
set_tests_properties(verbs_test PROPERTIES LABELS jobs TIMEOUT 300 SKIP_RETURN_CODE 77)
