# find_package(mccl) gives mccl::mccl. With COMPONENTS static it also gives mccl::static, which
# needs the development files of OpenSSL and libuv.
include(CMakeFindDependencyMacro)
include(${CMAKE_CURRENT_LIST_DIR}/mccl-targets.cmake)

foreach(mccl_component IN LISTS mccl_FIND_COMPONENTS)
  if(mccl_component STREQUAL "static")
    find_dependency(Threads)
    find_dependency(OpenSSL 3)
    find_dependency(PkgConfig)
    pkg_check_modules(LIBUV REQUIRED QUIET IMPORTED_TARGET libuv)
    include(${CMAKE_CURRENT_LIST_DIR}/mccl_static-targets.cmake)
    set(mccl_static_FOUND TRUE)
  elseif(mccl_FIND_REQUIRED_${mccl_component})
    set(mccl_FOUND FALSE)
    set(mccl_NOT_FOUND_MESSAGE "mccl has no component ${mccl_component}; its only one is static")
  endif()
endforeach()
