# Plain MPI programs, which layer_test.py runs under the layer. scripts/stages/mpi.sh builds them and
# the layer once for each MPI.
find_package(MPI REQUIRED COMPONENTS C)
add_custom_target(mpi_tests DEPENDS mccl_mpi)
foreach(name awkward mistakes same_results)
  add_executable(mpi_${name} EXCLUDE_FROM_ALL ${name}.c)
  target_include_directories(mpi_${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(mpi_${name} PRIVATE MPI::MPI_C Threads::Threads ${CMAKE_DL_LIBS})
  add_dependencies(mpi_tests mpi_${name})
endforeach()
