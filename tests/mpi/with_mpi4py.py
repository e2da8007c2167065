"""mpi4py's collectives on objects and buffers, each compared with its non-blocking form, which the
MPI runs itself."""

from array import array

from mpi4py import MPI

comm = MPI.COMM_WORLD.Dup()
rank, ranks = comm.rank, comm.size

assert comm.bcast({"from": rank} if rank == 1 else None, root=1) == {"from": 1}
assert comm.allgather("x" * rank) == ["x" * r for r in range(ranks)]
assert comm.alltoall([(rank, r) for r in range(ranks)]) == [(r, rank) for r in range(ranks)]
assert comm.scatter(comm.gather([rank] * rank)) == [rank] * rank

for code in "bhilqfd":
    values = array(code, [(rank + i) % 5 for i in range(1000 * ranks)])
    for name, length in [
        ("Allreduce", len(values)),
        ("Reduce_scatter_block", 1000),
        ("Allgather", len(values) * ranks),
        ("Alltoall", len(values)),
    ]:
        layers, mpis = array(code, [0] * length), array(code, [1] * length)
        getattr(comm, name)(values, layers)
        getattr(comm, "I" + name.lower())(values, mpis).Wait()
        assert layers == mpis, (name, code)

try:
    comm.Allreduce(MPI.IN_PLACE, array("i", [0] * (rank + 1)))
except MPI.Exception as error:
    assert "count" in error.Get_error_string()
else:
    raise AssertionError("the counts differ, but there was no error")
