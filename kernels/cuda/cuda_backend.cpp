#include "kernels/cuda/cuda_backend.h"

#include <array>

#include "core/error.h"
#include "kernels/cuda/cuda_device.h"
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/matmul.h"

namespace partita {
namespace {

class CudaKernels final : public Kernels {
 public:
  explicit CudaKernels(cuda::CudaDevice& device)
      : device_(device),
        queue_(device.compute().queue()),
        matmul_(device),
        step_parts_(device.allocate(cuda::StepParts::bytes(queue_.gpu))) {}

 private:
  bool run_fused_linear(const Tensor& weight, const LinearOp& op) override {
    return cuda::try_few_rows_linear(queue_, weight, op);
  }
  void run_linear(const Tensor& weight, const LinearOp& op) override { matmul_.run(queue_, weight, op); }
  void run_activate(const Tensor& product, Activation activation, bool gated, const Tensor& output) override {
    cuda::activate(queue_, product, activation, gated, output);
  }
  void run_embed(const Tensor& table, const EmbedOp& op) override { cuda::embed(queue_, table, op); }
  void run_join(const JoinOp& op) override { cuda::join(queue_, op); }
  void run_pick(const PickOp& op) override { cuda::pick(queue_, op); }
  void run_normalize(const NormOp& op) override { cuda::normalize(queue_, op); }
  void run_rotate(const RotaryOp& op) override { cuda::rotate(queue_, op); }
  void run_copy(const Tensor& source, const Tensor& target) override { cuda::copy(queue_, source, target); }
  void run_attend(const AttentionOp& op) override {
    if (!cuda::try_attend_on_tensor_cores(queue_, op)) cuda::attend(queue_, op);
    device_.mark_progress();
  }
  void run_attend_backward(const AttentionBackwardOp& op) override {
    cuda::attend_backward(queue_, op);
    device_.mark_progress();
  }
  void run_attend_decode(const DecodeAttentionOp& op) override {
    cuda::attend_decode(queue_, op, {queue_.gpu, step_parts_.get()});
  }
  void run_fold_logits(const FoldLogitsOp& op) override { cuda::fold_logits(queue_, op); }
  void run_search(const SearchOp& op) override {
    cuda::step_search(queue_, op);
    device_.mark_progress();
  }

  cuda::CudaDevice& device_;
  cuda::Queue& queue_;
  cuda::Matmul matmul_;
  Buffer step_parts_;
};

}  // namespace

GpuCount count_gpus() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess) return {count, ""};
  return {0, fmt::format("CUDA finds no GPU ({})", cudaGetErrorString(status))};
}

CudaBackend make_cuda_backend(int gpu) {
  cudaDeviceProp properties{};
  cuda::check(cudaGetDeviceProperties(&properties, gpu), "read the GPU's properties");
  if (properties.major * 10 + properties.minor < 75) {
    throw InputError("GPU {} ({}) has compute capability {}.{}, and 7.5 is needed; pass --device cpu", gpu,
                     properties.name, properties.major, properties.minor);
  }
  cuda::check(cudaSetDevice(gpu), "select the GPU");
  std::array<char, 32> bus_id{};
  cuda::check(cudaDeviceGetPCIBusId(bus_id.data(), bus_id.size(), gpu), "identify the GPU");

  auto device = std::make_unique<cuda::CudaDevice>(properties.name);
  auto kernels = std::make_unique<CudaKernels>(*device);
  void* transfer_stream = device->transfer().queue().stream;
  return {std::move(device), std::move(kernels), transfer_stream, bus_id.data()};
}

}  // namespace partita
