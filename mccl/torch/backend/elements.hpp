// torch's dtypes and ReduceOps in MCCL's terms.
#pragma once

#include <mccl.h>
#include <torch/csrc/distributed/c10d/Types.hpp>

namespace mccl_torch {

// How the elements of one dtype travel.
struct Elements {
  at::ScalarType dtype;   // that the call's tensors have
  at::ScalarType carrier; // that MCCL sees: wider than `dtype` where it lacks the arithmetic
  mcclDataType_t type;
  size_t parts; // MCCL elements in one of torch's: 2 for complex numbers

  size_t count(const at::Tensor &tensor) const { return tensor.numel() * parts; }
  size_t part_bytes() const { return c10::elementSize(carrier) / parts; }
};

// For calls that only move data, which take any dtype.
Elements elements_of(const at::Tensor &tensor);

struct Reduction {
  // Throws TypeError if the operator has no meaning for the dtype.
  Reduction(const at::Tensor &tensor, const c10d::ReduceOp &reduce_op);

  Elements elements;
  mcclRedOp_t op = mcclSum;
  at::Tensor factor; // defined for PREMUL_SUM
};

// A reduction's operator on one communicator, for as long as it takes to issue a call.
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
