# The two libraries, both from mccl_objects. A program that links either sees only mccl* symbols.

# A small call passes through a dozen files, which gains from link-time optimisation. The kernels
# gain nothing, and would double the time of the build. Every test program would repeat the work.
include(CMakeDependentOption)
cmake_dependent_option(MCCL_LTO "Optimise across files" ON
  "CMAKE_C_COMPILER_ID STREQUAL GNU;NOT MCCL_BUILD_TESTS" OFF)
if(MCCL_LTO)
  get_target_property(sources mccl_objects SOURCES)
  list(FILTER sources EXCLUDE REGEX /mccl/kernels/)
  set_property(SOURCE ${sources} APPEND PROPERTY COMPILE_OPTIONS -flto=auto)
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    # GCC clears small structs with a string instruction, whose start-up is felt in an 8-byte call.
    set_property(SOURCE ${sources} APPEND PROPERTY COMPILE_OPTIONS -mstringop-strategy=libcall)
  endif()
endif()
if(CMAKE_C_COMPILER_ID STREQUAL GNU)
  set(lto_to_machine_code -flto=auto -flinker-output=nolto-rel)
endif()

add_library(mccl SHARED)
target_link_libraries(mccl PRIVATE mccl_objects)
set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
# nodelete: the library's threads and exit handler outlive a dlclose.
target_link_options(mccl PRIVATE
  LINKER:--version-script=${exports} LINKER:-Bsymbolic-functions LINKER:-z,nodelete)
if(NOT MCCL_SANITIZE) # whose run-time functions clang leaves to the program
  target_link_options(mccl PRIVATE LINKER:--no-undefined)
endif()
set_target_properties(mccl PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${exports})

# Hidden visibility means nothing in an archive, so the objects are first linked into one, in which
# the private symbols can be made local.
set(prelinked ${PROJECT_BINARY_DIR}/mccl.o)
add_custom_command(OUTPUT ${prelinked}
  COMMAND ${CMAKE_C_COMPILER} -r -nostdlib ${lto_to_machine_code} -o ${prelinked} $<TARGET_OBJECTS:mccl_objects>
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${prelinked}
  DEPENDS mccl_objects $<TARGET_OBJECTS:mccl_objects>
  COMMAND_EXPAND_LISTS VERBATIM)
add_library(mccl_static STATIC ${prelinked})
get_target_property(dependencies mccl_objects LINK_LIBRARIES)
target_link_libraries(mccl_static INTERFACE ${dependencies})
set_target_properties(mccl_static PROPERTIES OUTPUT_NAME mccl EXPORT_NAME static LINKER_LANGUAGE C
  ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})

foreach(library mccl mccl_static)
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
endforeach()
add_library(mccl::mccl ALIAS mccl)
add_library(mccl::static ALIAS mccl_static)
