# A project outside MCCL, which finds an install, or fetches MCCL_GIT_URL.
cmake_minimum_required(VERSION 3.21)
project(outside C CXX)

if(MCCL_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(mccl GIT_REPOSITORY ${MCCL_GIT_URL} GIT_TAG ${MCCL_GIT_TAG})
  FetchContent_MakeAvailable(mccl)
else()
  find_package(mccl 0.1 REQUIRED COMPONENTS static)
endif()

add_executable(with_shared program.c)
target_link_libraries(with_shared PRIVATE mccl::mccl)

add_executable(with_static program.c)
target_link_libraries(with_static PRIVATE mccl::static)

configure_file(program.c program.cpp COPYONLY)
add_executable(from_cxx ${PROJECT_BINARY_DIR}/program.cpp)
target_link_libraries(from_cxx PRIVATE mccl::mccl)
