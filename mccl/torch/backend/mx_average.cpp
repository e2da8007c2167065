// The average behind the DDP hook. It is mcclMxAllReduce taken apart into its two halves, so that
// the error of both quantizations can be carried into the next step.
#include <array>
#include <cmath>

#include "arguments.hpp"
#include "backend.hpp"
#include "errors.hpp"

namespace mccl_torch {
namespace {

// This is a multiple of every format's block length, and small enough for the L1 cache.
constexpr size_t kFeedbackChunk = 2048;

// Values that are about to be quantized, and the quantization error left from the previous step.
struct Feedback {
  float *values;
  float *residual;
  size_t count;
  mcclMxFormat_t format;
};

// Error feedback: adds the residual to the values, and replaces it with the error that quantizing
// them will cause. The signature is that of mcclHostFn_t.
void feed_back(void *context) {
  const auto &[values, residual, count, format] = *static_cast<const Feedback *>(context);
  std::array<float, kFeedbackChunk> encoded, decoded;
  for (size_t start = 0; start < count; start += kFeedbackChunk) {
    const size_t length = std::min(kFeedbackChunk, count - start);
    float *chunk = values + start;
    float *chunk_residual = residual + start;
#pragma omp simd
    for (size_t i = 0; i < length; i++) chunk[i] += chunk_residual[i];
    // Neither can fail: the format has been checked, and the buffers are ours.
    mcclMxQuantize(chunk, encoded.data(), length, mcclFloat32, format);
    mcclMxDequantize(encoded.data(), decoded.data(), length, mcclFloat32, format);
#pragma omp simd
    for (size_t i = 0; i < length; i++) {
      // An overflow spoils this step, which a gradient scaler skips. It must not spoil the next.
      const float error = chunk[i] - decoded[i];
      chunk_residual[i] = std::isnan(error) ? 0.0F : error;
    }
  }
}

} // namespace

mcclMxFormat_t mx_format(const std::string &name) {
  mcclMxFormat_t format{};
  const mcclResult_t result = mcclMxFormatFromName(name.c_str(), &format);
  TORCH_CHECK_VALUE(result == mcclSuccess, "mccl: ", mcclGetLastError(nullptr));
  return format;
}

WorkPtr Backend::mx_average(const at::Tensor &values, const at::Tensor &send_residual,
                            const at::Tensor &mean_residual, const std::string &format_name) {
  check_fits("mx_average", values, send_residual);
  check_fits("mx_average", values, mean_residual, size_);
  const mcclMxFormat_t format = mx_format(format_name);
  Call call("mccl:mx_average", c10d::OpType::ALLREDUCE);
  const auto floats_of = [&](const at::Tensor &tensor) {
    return reinterpret_cast<float *>(
        call.staging.in_place(tensor, {at::kFloat, at::kFloat, mcclFloat32, 1}));
  };
  const size_t share = mean_residual.numel();
  float *all = floats_of(values);
  float *mine = all + rank_ * share;
  Feedback sending{all, floats_of(send_residual), share * size_, format};
  auto *sharing = call.staging.keep(Feedback{mine, floats_of(mean_residual), share, format});
  return run(call, values, values, [&](mcclComm_t comm, mcclStream_t stream) {
    feed_back(&sending);
    check(mcclMxReduceScatter(all, mine, share, mcclFloat32, mcclAvg, format, comm, stream));
    check(mcclLaunchHostFunc(stream, feed_back, sharing));
    check(mcclMxAllGather(mine, all, share, mcclFloat32, format, comm, stream));
  });
}

} // namespace mccl_torch
