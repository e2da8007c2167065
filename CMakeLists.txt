cmake_minimum_required(VERSION 3.21)
project(mccl VERSION 0.2.0 LANGUAGES C
  DESCRIPTION "Collective communication on host memory, with NCCL's API")

option(MCCL_WERROR "Treat warnings as errors, as developers do" OFF)
option(MCCL_BUILD_TESTS "Build the tests, which need cmocka" ${MCCL_WERROR})
option(MCCL_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
set(MCCL_SANITIZE "" CACHE STRING "Value of -fsanitize=, such as address,undefined")

include(cmake/compiler.cmake)

find_package(Threads REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBUV REQUIRED IMPORTED_TARGET libuv)
include(cmake/ipsec_mb.cmake)

# Each folder adds its sources to this target.
add_library(mccl_objects OBJECT)
set_target_properties(mccl_objects PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
target_include_directories(mccl_objects PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(mccl_objects
  PUBLIC Threads::Threads OpenSSL::SSL OpenSSL::Crypto PkgConfig::LIBUV ${CMAKE_DL_LIBS} m)
add_subdirectory(crypto)
add_subdirectory(transport)
add_subdirectory(mccl)

include(cmake/libraries.cmake)
add_subdirectory(mccl/sim)
add_subdirectory(mccl/cli)
include(cmake/install.cmake)
if(SKBUILD)
  add_subdirectory(mccl/torch)
else()
  add_subdirectory(mccl/mpi)
endif()

if(MCCL_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(MCCL_BUILD_TESTS)
  pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
  enable_testing()
  add_subdirectory(tests)
endif()
