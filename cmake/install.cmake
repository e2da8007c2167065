# What `cmake --install` lays out. No file names the prefix, so the tree can be moved.
if(NOT DEFINED CMAKE_INSTALL_LIBDIR)
  set(CMAKE_INSTALL_LIBDIR lib) # not lib64, on any distribution
endif()
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/mccl)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})

set_property(TARGET mccl_cli APPEND PROPERTY INSTALL_RPATH $ORIGIN/${bin_to_lib})
# For an OpenSSL or libuv from outside the system's folders.
set_target_properties(mccl mccl_cli mccl_sim PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

# A folder of its own keeps intel-ipsec-mb from other programs.
set_property(TARGET mccl APPEND PROPERTY INSTALL_RPATH $ORIGIN/mccl)
if(fetched_ipsec_mb)
  install(DIRECTORY ${fetched_ipsec_mb}/lib/ DESTINATION ${CMAKE_INSTALL_LIBDIR}/mccl)
endif()

install(TARGETS mccl_cli mccl_sim)
install(DIRECTORY include/ TYPE INCLUDE FILES_MATCHING PATTERN *.h)
foreach(library mccl mccl_static)
  install(TARGETS ${library} EXPORT ${library}-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT ${library}-targets NAMESPACE mccl:: DESTINATION ${package_dir})
endforeach()

write_basic_package_version_file(mccl-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/mccl-config.cmake ${PROJECT_BINARY_DIR}/mccl-config-version.cmake
  DESTINATION ${package_dir})

configure_file(cmake/mccl.pc.in mccl.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/mccl.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
