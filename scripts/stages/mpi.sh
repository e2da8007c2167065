# The MPI layer, built for Debian's Open MPI and for its MPICH, under C, Fortran and Python programs.
need build optional test venv
if ! can_install mpi; then
  record skipped "the MPIs cannot be installed"
  return
fi
need mpi

builds=$work/mpi
# Only the layer and its programs depend on the MPI, so one build of the library serves both.
for family in mpich openmpi; do
  configure release -U 'MPI_*' -DMPI_C_COMPILER="$(command -v mpicc.$family)"
  build_targets release mpi_tests mccl_cli
  mkdir -p "$builds/$family"
  cp "$work/release/lib/libmccl_mpi.so" "$work"/release/bin/mpi_* "$builds/$family"
done
cp "$work/release/bin/mccl" "$builds"

pip_environment "$builds/python" tests/mpi/requirements.txt
check_suite pytest "$builds/results.xml" env MPI_BUILDS="$builds" "$builds/python/bin/python" -B \
  -m pytest -q -p no:cacheprovider --junitxml="$builds/results.xml" tests/mpi/layer_test.py
