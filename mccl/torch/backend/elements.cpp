#include "elements.hpp"

#include <ATen/ATen.h>

#include <array>
#include <optional>

#include "errors.hpp"
#include "torch_versions.hpp"

namespace mccl_torch {
namespace {

using c10d::ReduceOp;

std::optional<mcclDataType_t> native_type(at::ScalarType dtype) {
  switch (dtype) {
  case at::kBool:
  case at::kByte: return mcclUint8;
  case at::kChar: return mcclInt8;
  case at::kShort: return mcclInt16;
  case at::kInt: return mcclInt32;
  case at::kUInt32: return mcclUint32;
  case at::kLong: return mcclInt64;
  case at::kUInt64: return mcclUint64;
  case at::kHalf: return mcclFloat16;
  case at::kBFloat16: return mcclBfloat16;
  case at::kFloat: return mcclFloat32;
  case at::kDouble: return mcclFloat64;
  case at::kFloat8_e4m3fn: return mcclFloat8e4m3;
  case at::kFloat8_e5m2: return mcclFloat8e5m2;
  default: return std::nullopt;
  }
}

// For a dtype that MCCL cannot reduce, returns a wider one that it can.
std::optional<at::ScalarType> wider_dtype(at::ScalarType dtype) {
  if (dtype == at::kUInt16) return at::kInt;
  if (c10::isFloat8Type(dtype)) return at::kFloat;
  return std::nullopt;
}

enum Family : unsigned { kBooleans = 1, kIntegers = 2, kReals = 4, kComplexes = 8 };

Family family_of(at::ScalarType dtype) {
  if (dtype == at::kBool) return kBooleans;
  if (c10::isComplexType(dtype)) return kComplexes;
  return c10::isFloatingType(dtype) ? kReals : kIntegers;
}

struct OperatorRow {
  ReduceOp::RedOpType torch_op;
  const char *name;
  unsigned families;
  mcclRedOp_t op;
  mcclRedOp_t boolean_op = op; // used for bool, whose bytes must stay 0 or 1
};

constexpr unsigned kOrdered = kBooleans | kIntegers | kReals;
constexpr std::array<OperatorRow, 9> kOperators{{
    {ReduceOp::SUM, "SUM", kOrdered | kComplexes, mcclSum, mcclMax},
    {ReduceOp::AVG, "AVG", kIntegers | kReals | kComplexes, mcclAvg},
    {ReduceOp::PRODUCT, "PRODUCT", kOrdered, mcclProd, mcclMin},
    {ReduceOp::MIN, "MIN", kOrdered, mcclMin},
    {ReduceOp::MAX, "MAX", kOrdered, mcclMax},
    {ReduceOp::BAND, "BAND", kBooleans | kIntegers, mcclBitAnd},
    {ReduceOp::BOR, "BOR", kBooleans | kIntegers, mcclBitOr},
    {ReduceOp::BXOR, "BXOR", kBooleans | kIntegers, mcclBitXor},
    {ReduceOp::PREMUL_SUM, "PREMUL_SUM", kReals | kComplexes, mcclSum},
}};

const OperatorRow &row_of(const ReduceOp &reduce_op) {
  for (const auto &row : kOperators)
    if (row.torch_op == reduce_op.op_) return row;
  C10_THROW_ERROR(ValueError, c10::str("mccl: ", int{reduce_op.op_}, " is not a ReduceOp"));
}

at::Tensor premul_factor(const ReduceOp &reduce_op, at::ScalarType dtype) {
  const auto *given = dynamic_cast<PreMulSumSupplement *>(reduce_op.supplement_.get());
  TORCH_CHECK_VALUE(given, "mccl: PREMUL_SUM needs a factor: pass ReduceOp.PREMUL_SUM(factor)");
  const auto &tensor = given->tensor_factor;
  return at::scalar_tensor(tensor.defined() ? tensor.item<double>() : given->double_factor, dtype);
}

} // namespace

Elements elements_of(const at::Tensor &tensor) {
  const auto dtype = tensor.scalar_type();
  if (const auto type = native_type(c10::toRealValueType(dtype)))
    return {dtype, dtype, *type, c10::isComplexType(dtype) ? 2U : 1U};
  return {dtype, dtype, mcclUint8, c10::elementSize(dtype)};
}

at::Tensor reduce_locally(at::TensorList tensors, const ReduceOp &reduce_op) {
  at::Tensor total = tensors[0].clone();
  for (const auto &tensor : tensors.slice(1)) {
    switch (reduce_op.op_) {
    case ReduceOp::PRODUCT: total.mul_(tensor); break;
    case ReduceOp::MIN: total = at::minimum(total, tensor); break;
    case ReduceOp::MAX: total = at::maximum(total, tensor); break;
    case ReduceOp::BAND: total.bitwise_and_(tensor); break;
    case ReduceOp::BOR: total.bitwise_or_(tensor); break;
    case ReduceOp::BXOR: total.bitwise_xor_(tensor); break;
    default: total.add_(tensor);
    }
  }
  return total;
}

Reduction::Reduction(const at::Tensor &tensor, const ReduceOp &reduce_op)
    : elements(elements_of(tensor)) {
  const auto dtype = elements.dtype;
  const auto &row = row_of(reduce_op);
  TORCH_CHECK_TYPE(row.families & family_of(dtype), "mccl: ReduceOp.", row.name,
                   " has no meaning for ", dtype, " tensors");
  op = dtype == at::kBool ? row.boolean_op : row.op;
  if (!native_type(c10::toRealValueType(dtype))) {
    const auto wider = wider_dtype(dtype);
    TORCH_CHECK_TYPE(wider, "mccl: ", dtype, " tensors can be moved but not reduced");
    elements = {dtype, *wider, *native_type(*wider), 1};
  }
  if (row.torch_op == ReduceOp::PREMUL_SUM)
    factor = premul_factor(reduce_op, c10::toRealValueType(elements.buffer_dtype));
}

Operator::Operator(const Reduction &reduction, mcclComm_t comm) : op_(reduction.op) {
  if (!reduction.factor.defined()) return;
  check(mcclRedOpCreatePreMulSum(&op_, reduction.factor.data_ptr(), reduction.elements.type,
                                 mcclScalarHostImmediate, comm));
  owner_ = comm;
}

Operator::~Operator() {
  if (owner_) mcclRedOpDestroy(op_, owner_);
}

} // namespace mccl_torch
