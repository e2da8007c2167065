set(advice "To build it, install an MPI with its headers, or pass -DMPI_C_COMPILER=/path/to/mpicc")

# Debian's openmpi-bin has an mpicc, but no headers. FindMPI would then end the whole configuration.
find_program(wrapper NAMES ${MPI_C_COMPILER} mpicc NO_CACHE
  HINTS ${MPI_HOME} ENV MPI_HOME ENV I_MPI_ROOT PATH_SUFFIXES bin)
if(wrapper)
  execute_process(COMMAND ${wrapper} -show OUTPUT_VARIABLE command ERROR_QUIET TIMEOUT 30)
  separate_arguments(words UNIX_COMMAND "${command}")
  foreach(word IN LISTS words)
    if(word MATCHES "^-I(/.*)")
      if(NOT EXISTS "${CMAKE_MATCH_1}")
        message(STATUS
          "${wrapper} lacks its headers in ${CMAKE_MATCH_1}, so libmccl_mpi.so is skipped. ${advice}")
        return()
      endif()
    endif()
  endforeach()
endif()

find_package(MPI QUIET COMPONENTS C)
if(NOT MPI_C_FOUND)
  message(STATUS "No MPI was found, so libmccl_mpi.so is skipped. ${advice}")
  return()
endif()
message(STATUS "libmccl_mpi.so is built for the MPI of ${MPI_C_COMPILER}")

add_library(mccl_mpi SHARED
  arithmetic.c
  bindings.c
  buffer.c
  call.c
  communicator.c
  connect.c
  datatype.c
  even.c
  fortran.c
  handshake.c
  job.c
  libraries.c
  packing.c
  progress.c
  reductions.c
  statistics.c
  uneven.c
)
target_include_directories(mccl_mpi PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(mccl_mpi PRIVATE mccl MPI::MPI_C Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(mccl_mpi PRIVATE -fno-semantic-interposition)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(mccl_mpi PRIVATE LINKER:--version-script=${exports})
set_target_properties(mccl_mpi PROPERTIES
  LINK_DEPENDS ${exports} INSTALL_RPATH $ORIGIN INSTALL_RPATH_USE_LINK_PATH ON)
if(MCCL_LTO)
  target_compile_options(mccl_mpi PRIVATE -flto=auto)
endif()
install(TARGETS mccl_mpi)
