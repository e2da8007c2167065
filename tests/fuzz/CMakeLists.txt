# Every NAME_fuzzer.c here is one libFuzzer target. Other builds only compile them.
file(GLOB sources CONFIGURE_DEPENDS *_fuzzer.c)
add_library(fuzz_support STATIC)
target_include_directories(fuzz_support PUBLIC $<TARGET_PROPERTY:mccl_objects,INCLUDE_DIRECTORIES>)
if(NOT MCCL_SANITIZE MATCHES fuzzer-no-link)
  target_sources(fuzz_support PRIVATE ${sources} seeds.c)
  return()
endif()

# Only the parsers and what they call: the rest would take most of the time to build.
get_target_property(library_sources mccl_objects SOURCES)
list(FILTER library_sources INCLUDE REGEX "/(crypto/|transport/(os|ports|reliable|net)/|\
mccl/(base|oob)/|mccl/bootstrap/(key_file|unique_id)|mccl/control/consensus\\.c$)")
target_sources(fuzz_support PRIVATE ${library_sources})
set_target_properties(fuzz_support PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
target_link_libraries(fuzz_support PUBLIC $<TARGET_PROPERTY:mccl_objects,INTERFACE_LINK_LIBRARIES>)

add_custom_target(fuzzers)
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source} seeds.c)
  target_link_libraries(${name} PRIVATE fuzz_support)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers ${name})
endforeach()
