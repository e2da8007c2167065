! Makes each blocking collective once, on two ranks, in the binding that a macro chooses.
program collectives
#if defined(USE_F08)
  use mpi_f08
#elif defined(USE_MODULE)
  use mpi
#endif
  implicit none
#if defined(USE_F08)
  type(MPI_Datatype) :: types(2)
  type(MPI_Comm) :: copy
#else
#if !defined(USE_MODULE)
  include 'mpif.h'
#endif
  integer :: types(2), copy
#endif
  integer :: rank, error, mine(1), pair(2), both(2)
  integer, parameter :: ones(2) = [1, 1], swapped(2) = [1, 0]
  double precision :: reals(2)
  logical :: flags(2)

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  mine = rank + 1
  pair = [10 * rank + 1, 10 * rank + 2]
  types = MPI_INTEGER

  call MPI_Comm_dup(MPI_COMM_WORLD, copy, error)
  call MPI_Barrier(copy, error)
  call MPI_Comm_free(copy, error)
  call check(copy == MPI_COMM_NULL)
  call MPI_Comm_dup(MPI_COMM_WORLD, copy, error)
  call MPI_Comm_disconnect(copy, error)
  call check(copy == MPI_COMM_NULL)
  both = pair
  call MPI_Bcast(both, 2, MPI_INTEGER, 1, MPI_COMM_WORLD, error)
  call check(all(both == [11, 12]))
  call MPI_Gather(mine, 1, MPI_INTEGER, both, 1, MPI_INTEGER, 0, MPI_COMM_WORLD, error)
  call check(rank == 1 .or. all(both == [1, 2]))
  call MPI_Gatherv(mine, 1, MPI_INTEGER, both, ones, swapped, MPI_INTEGER, 0, MPI_COMM_WORLD, error)
  call check(rank == 1 .or. all(both == [2, 1]))
  call MPI_Scatter(pair, 1, MPI_INTEGER, both, 1, MPI_INTEGER, 1, MPI_COMM_WORLD, error)
  call check(both(1) == 11 + rank)
  call MPI_Scatterv(pair, ones, swapped, MPI_INTEGER, both, 1, MPI_INTEGER, 1, MPI_COMM_WORLD, error)
  call check(both(1) == 12 - rank)
  call MPI_Allgather(mine, 1, MPI_INTEGER, both, 1, MPI_INTEGER, MPI_COMM_WORLD, error)
  call check(all(both == [1, 2]))
  call MPI_Allgatherv(mine, 1, MPI_INTEGER, both, ones, swapped, MPI_INTEGER, MPI_COMM_WORLD, error)
  call check(all(both == [2, 1]))
  call MPI_Alltoall(pair, 1, MPI_INTEGER, both, 1, MPI_INTEGER, MPI_COMM_WORLD, error)
  call check(all(both == [1, 11] + rank))
  call MPI_Alltoallv(pair, ones, [0, 1], MPI_INTEGER, both, ones, swapped, MPI_INTEGER, &
                     MPI_COMM_WORLD, error)
  call check(all(both == [11, 1] + rank))
  call MPI_Alltoallw(pair, ones, 4 * swapped, types, both, ones, [0, 4], types, MPI_COMM_WORLD, error)
  call check(all(both == [2, 12] - rank))
  call MPI_Reduce(pair, both, 2, MPI_INTEGER, MPI_SUM, 1, MPI_COMM_WORLD, error)
  call check(rank == 0 .or. all(both == [12, 14]))
  call MPI_Reduce_scatter_block(pair, both, 1, MPI_INTEGER, MPI_MAX, MPI_COMM_WORLD, error)
  call check(both(1) == 11 + rank)
  call MPI_Reduce_scatter(pair, both, ones, MPI_INTEGER, MPI_MIN, MPI_COMM_WORLD, error)
  call check(both(1) == 1 + rank)
  reals = pair
  call MPI_Allreduce(MPI_IN_PLACE, reals, 2, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error)
  call check(all(nint(reals) == [12, 14]))
  flags = [.true., rank == 0]
  call MPI_Allreduce(MPI_IN_PLACE, flags, 2, MPI_LOGICAL, MPI_LAND, MPI_COMM_WORLD, error)
  call check(flags(1) .and. .not. flags(2))
  call MPI_Finalize(error)

contains
  subroutine check(holds)
    logical, intent(in) :: holds
    if (.not. holds .or. error /= MPI_SUCCESS) error stop 'a result is wrong'
  end subroutine
end program
