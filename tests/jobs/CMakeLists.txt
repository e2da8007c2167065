# Every NAME_test.c here is one cmocka program that runs real processes. It uses libmccl.so as users
# do, unless it includes a private header. A line " * Labels: a b" in it adds ctest labels:
#   threads: ThreadSanitizer runs it
#   slow: sanitizer runs leave it out
#   large: it needs gigabytes of memory
#   alone: it would starve another test, so none runs beside it
#   torchrun: it runs where PyTorch is installed
file(GLOB sources CONFIGURE_DEPENDS *_test.c)
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  set(name job_${name})
  file(STRINGS ${source} private_headers REGEX "^#include \"(mccl|transport|crypto)/")
  file(STRINGS ${source} labels REGEX "^ \\* Labels: ")
  string(REGEX MATCHALL " [a-z]+" labels "${labels}")
  list(TRANSFORM labels STRIP)
  list(APPEND labels jobs)

  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_support $<IF:$<BOOL:${private_headers}>,mccl_internal,mccl>)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES LABELS "${labels}" TIMEOUT 600 SKIP_RETURN_CODE 77)
  if(alone IN_LIST labels)
    set_tests_properties(${name} PROPERTIES RUN_SERIAL ON)
  endif()
endforeach()

add_executable(overhead_bench overhead_bench.c)
target_link_libraries(overhead_bench PRIVATE test_support mccl)
