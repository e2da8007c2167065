cmake_minimum_required(VERSION 3.20)
project(mccl VERSION 0.1.0 LANGUAGES C)

option(MCCL_WERROR "Treat warnings as errors" OFF)
set(MCCL_SANITIZE "" CACHE STRING "Value of -fsanitize=, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
add_compile_definitions(_GNU_SOURCE)
# No contraction into FMA: vector and scalar code must agree bit for bit.
add_compile_options(-Wall -Wextra -ffp-contract=off $<$<BOOL:${MCCL_WERROR}>:-Werror>)
if(MCCL_SANITIZE)
  add_compile_options(-fsanitize=${MCCL_SANITIZE} -fno-sanitize-recover=all -g)
  add_link_options(-fsanitize=${MCCL_SANITIZE})
endif()

find_package(Threads REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBUV REQUIRED IMPORTED_TARGET libuv)

# Each folder adds its sources to this target.
add_library(mccl_objects OBJECT)
set_target_properties(mccl_objects PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
target_include_directories(mccl_objects PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(mccl_objects
  PUBLIC Threads::Threads OpenSSL::SSL OpenSSL::Crypto PkgConfig::LIBUV ${CMAKE_DL_LIBS} m)
add_subdirectory(crypto)
add_subdirectory(transport)
add_subdirectory(mccl)

add_library(mccl SHARED)
target_link_libraries(mccl PRIVATE mccl_objects)
target_include_directories(mccl PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)

add_subdirectory(examples)

pkg_check_modules(CMOCKA IMPORTED_TARGET cmocka)
if(CMOCKA_FOUND)
  enable_testing()
  add_subdirectory(tests)
endif()
