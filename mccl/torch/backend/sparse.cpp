// All-reduce of sparse COO tensors: every rank gathers all entries, and sums them in rank order.
#include <array>

#include "arguments.hpp"
#include "backend.hpp"
#include "errors.hpp"

namespace mccl_torch {
namespace {

// Gathers the rows of all ranks, of which rank r has `rows[r]`.
at::Tensor gather_rows(const at::Tensor &mine, c10::ArrayRef<int64_t> rows, mcclComm_t comm) {
  const auto elements = elements_of(mine);
  auto shape = mine.sizes().vec();
  shape[0] = c10::sum_integers(rows);
  auto all = at::empty(shape, mine.options());
  const size_t row_count = c10::multiply_integers(mine.sizes().slice(1)) * elements.parts;
  Sizes counts;
  for (const int64_t count : rows) counts.push_back(count * row_count);
  Staging staging;
  check(mcclAllGatherv(staging.input(mine, elements), elements.count(mine), all.data_ptr(),
                       counts.data(), nullptr, elements.type, comm, nullptr));
  return all;
}

// Returns how many entries each rank has, once it has checked that their shapes agree.
std::vector<int64_t> gather_entry_counts(const at::Tensor &mine, int size, mcclComm_t comm) {
  std::vector<int64_t> header{mine._nnz(), mine.sparse_dim()};
  header.insert(header.end(), mine.sizes().begin(), mine.sizes().end());
  std::vector<int64_t> headers(header.size() * size), counts;
  check(mcclAllGather(header.data(), headers.data(), header.size(), mcclInt64, comm, nullptr));
  for (int rank = 0; rank < size; rank++) {
    const c10::IntArrayRef theirs(&headers[rank * header.size()], header.size());
    TORCH_CHECK_WITH(DistBackendError, theirs.slice(1).equals(c10::IntArrayRef(header).slice(1)),
                     "mccl: sparse all_reduce: rank ", rank, " passed shape ", theirs.slice(2),
                     " with ", theirs[1], " sparse dimensions, this rank ", mine.sizes(), " with ",
                     mine.sparse_dim());
    counts.push_back(theirs[0]);
  }
  return counts;
}

} // namespace

// The sizes of the second all-gather depend on the result of the first, and later collectives must
// not be issued between the two. So even an asynchronous call does all its work before it returns.
WorkPtr Backend::allreduce_sparse(Tensors &tensors, const c10d::AllreduceOptions &options) {
  check_alike("all_reduce", tensors);
  const auto &tensor = tensors[0];
  TORCH_CHECK_VALUE(tensor.is_sparse() && tensor.is_cpu(),
                    "mccl: sparse all_reduce takes a sparse COO tensor on the CPU");
  TORCH_CHECK_VALUE(options.reduceOp.op_ == c10d::ReduceOp::SUM,
                    "mccl: sparse tensors can only be reduced with ReduceOp.SUM");
  const at::NoGradGuard no_grad;
  const auto mine =
      (tensors.size() > 1 ? reduce_locally(tensors, options.reduceOp) : tensor).coalesce();
  Call call("mccl:sparse_all_reduce", c10d::OpType::_ALLREDUCE_SPARSE, options);
  return run(call, tensors, tensors, [&](mcclComm_t comm, mcclStream_t) {
    const auto counts = gather_entry_counts(mine, size_, comm);
    const auto indices = gather_rows(mine._indices().t(), counts, comm).t();
    const auto values = gather_rows(mine._values(), counts, comm);
    const auto sum =
        at::_sparse_coo_tensor_unsafe(indices, values, tensor.sizes(), tensor.options()).coalesce();
    for (const auto &output : tensors) output.copy_(sum);
  });
}

} // namespace mccl_torch
