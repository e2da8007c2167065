# The two libraries, both from mccl_objects. A program that links either sees only mccl* symbols.

add_library(mccl SHARED)
target_link_libraries(mccl PRIVATE mccl_objects)
set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
# nodelete: the library's threads and exit handler outlive a dlclose.
target_link_options(mccl PRIVATE
  LINKER:--version-script=${exports} LINKER:-Bsymbolic-functions LINKER:-z,nodelete)
set_target_properties(mccl PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${exports})

# Hidden visibility means nothing in an archive, so the objects are first linked into one, in which
# the private symbols can be made local.
set(prelinked ${PROJECT_BINARY_DIR}/mccl.o)
add_custom_command(OUTPUT ${prelinked}
  COMMAND ${CMAKE_C_COMPILER} -r -nostdlib -o ${prelinked} $<TARGET_OBJECTS:mccl_objects>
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
