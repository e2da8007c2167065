// Maps torch's dtypes and ReduceOps to MCCL's types and operators.
#pragma once

#include <mccl.h>
#include <torch/csrc/distributed/c10d/Types.hpp>

namespace mccl_torch {

// Describes how MCCL sees the elements of one dtype.
struct Elements {
  at::ScalarType dtype;        // of the call's tensors
  at::ScalarType buffer_dtype; // of MCCL's buffers; wider if MCCL cannot reduce `dtype`
  mcclDataType_t type;
  size_t parts; // MCCL elements in one of torch's: 2 for complex numbers

  size_t count(const at::Tensor &tensor) const { return tensor.numel() * parts; }
  size_t part_bytes() const { return c10::elementSize(buffer_dtype) / parts; }
};

// For calls that only move data, which take any dtype.
Elements elements_of(const at::Tensor &tensor);

// Reduces tensors of this rank alone into a new one. For AVG and PREMUL_SUM it returns their sum,
// since the collective that follows divides or scales.
at::Tensor reduce_locally(at::TensorList tensors, const c10d::ReduceOp &reduce_op);

struct Reduction {
  // Throws TypeError if the operator has no meaning for the dtype.
  Reduction(const at::Tensor &tensor, const c10d::ReduceOp &reduce_op);

  Elements elements;
  mcclRedOp_t op = mcclSum;
  at::Tensor factor; // defined for PREMUL_SUM
};

// Provides a reduction's MCCL operator. PREMUL_SUM needs one that is created on the communicator,
// and it has to live only until the call has been issued.
class Operator {
public:
  Operator(const Reduction &reduction, mcclComm_t comm);
  ~Operator();
  Operator(const Operator &) = delete;
  Operator &operator=(const Operator &) = delete;

  operator mcclRedOp_t() const { return op_; }

private:
  mcclRedOp_t op_;
  mcclComm_t owner_ = nullptr;
};

} // namespace mccl_torch
