# How everything in the project is compiled. Nothing here reaches a project that includes this one.
if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra $<$<BOOL:${MCCL_WERROR}>:-Werror>)
# No contraction into FMA: vector and scalar code must agree bit for bit.
add_compile_options(-ffp-contract=off)
# A parent project that names no build type still gets a fast library.
add_compile_options($<$<STREQUAL:$<CONFIG>,>:-O3>)

if(MCCL_SANITIZE)
  add_compile_options(-fsanitize=${MCCL_SANITIZE} -fno-sanitize-recover=all -g)
  add_link_options(-fsanitize=${MCCL_SANITIZE})
  # GCC remarks on every fence, which ThreadSanitizer does not model.
  add_compile_options($<$<C_COMPILER_ID:GNU>:-Wno-tsan>)
endif()
