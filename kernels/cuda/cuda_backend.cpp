#include "kernels/cuda/cuda_backend.h"

#include <array>
#include <fstream>
#include <map>

#include "core/error.h"
#include "kernels/cuda/cuda_device.h"
#include "kernels/cuda/expert_launchers.h"
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/matmul.h"

namespace partita {
namespace {

class CudaKernels final : public Kernels {
 public:
  explicit CudaKernels(cuda::CudaDevice& device)
      : device_(device), queue_(device.compute().queue()), counter_(device.allocate(sizeof(unsigned))) {}

  ExpertKernels& experts() override { return *experts_; }
  int64_t attention_blocks(const Heads& heads) const override { return cuda::attention_blocks(queue_.gpu, heads); }

 private:
  bool fuses_rotary(const Tensor& weight, const LinearOp& op) const override {
    return cuda::fits_linear_with_rotary(queue_.gpu, weight, op);
  }
  bool run_fused_linear(const Tensor& weight, const LinearOp& op) override {
    if (op.rotary) {
      if (!op.norm) cuda::linear_with_rotary(queue_, weight, op);
      return !op.norm;
    }
    if (cuda::try_linear_with_activation(queue_, weight, op)) return true;
    if (op.trains() && op.input.rows <= cuda::kFewRows) return false;
    if (cuda::try_few_rows_linear(queue_, weight, op)) return true;
    // The kernel for few rows and a join are faster than this one.
    if (op.low_rank.count > 0 && op.input.rows <= cuda::kFewRows) return false;
    if (op.norm || !cuda::fits_hopper_linear(queue_.gpu, weight, op)) return false;
    const std::array shape{round_up(op.input.rows, 8), weight.rows, weight.cols, int64_t{op.dropout.exists()}};
    const auto [tiling, is_new] = tilings_.try_emplace(shape);
    if (is_new) tiling->second = cuda::choose_tiling(queue_.gpu, shape[0], shape[1], shape[2], op.dropout.exists());
    cuda::hopper_linear(queue_, weight, op, tiling->second);
    return true;
  }
  // An odd vocabulary should not cost all of its columns the faster kernel.
  void run_linear(const Tensor& weight, const LinearOp& op) override {
    if (cuda::try_few_rows_fp32_linear(queue_, weight, op)) return;
    const auto part = [&](int64_t first, int64_t count) {
      return LinearOp{.input = op.input,
                      .bias = op.bias.empty() ? op.bias : op.bias.slice_cols(first, count),
                      .output = op.output.slice_cols(first, count),
                      .accumulate = op.accumulate};
    };
    int64_t done = weight.rows / 8 * 8;
    if (done == 0 || !run_fused_linear(weight.slice_rows(0, done), part(0, done))) done = 0;
    cuda::tiled_linear(queue_, weight.slice_rows(done, weight.rows - done), part(done, weight.rows - done));
  }
  void run_activate(const ActivateOp& op) override { cuda::activate(queue_, op); }
  void run_dropout(const DropoutOp& op) override { cuda::dropout(queue_, op); }
  void run_embed(const Tensor& table, const EmbedOp& op) override { cuda::embed(queue_, table, op); }
  void run_join(const JoinOp& op) override { cuda::join(queue_, op); }
  void run_pick(const PickOp& op) override { cuda::pick(queue_, op); }
  void run_normalize(const NormOp& op) override { cuda::normalize(queue_, op); }
  void run_rotate(const RotaryOp& op) override { cuda::rotate(queue_, op); }
  void run_copy(const Tensor& source, const Tensor& target) override { cuda::copy(queue_, source, target); }
  void run_attend(const AttentionOp& op) override {
    if (!cuda::try_attend_on_hopper(queue_, op, reinterpret_cast<unsigned*>(counter_.get())) &&
        !cuda::try_attend_on_tensor_cores(queue_, op)) {
      cuda::attend(queue_, op);
    }
    device_.mark_progress();
  }
  void run_attend_backward(const AttentionBackwardOp& op) override {
    cuda::attend_backward(queue_, op);
    device_.mark_progress();
  }
  bool run_fused_turn(const RotaryOp& turn, const CachedAttentionOp& op) override {
    return cuda::try_turn_and_attend(queue_, turn, op);
  }
  void run_attend_cached(const CachedAttentionOp& op) override {
    if (!cuda::try_attend_on_tensor_cores(queue_, op)) cuda::attend(queue_, op);
    device_.mark_progress();
  }
  void run_gather(const GatherOp& op) override { cuda::gather(queue_, op); }
  void run_store(const StoreOp& op) override { cuda::store(queue_, op); }
  void run_copy_words(std::span<const WordCopy> copies) override { cuda::copy_words(queue_, copies); }
  void run_cap(const Tensor& logits, float limit) override { cuda::cap(queue_, logits, limit); }
  bool run_fused_lm_head(const Tensor& weight, const LmHeadOp& op) override {
    return cuda::try_lm_head(queue_, weight, op);
  }
  void run_fold_logits(const Tensor& logits, const LogitFold& fold) override {
    cuda::fold_logits(queue_, logits, fold);
  }
  void run_search(const SearchOp& op) override { cuda::step_search(queue_, op); }

  cuda::CudaDevice& device_;
  cuda::Queue& queue_;
  Buffer counter_;
  std::unique_ptr<ExpertKernels> experts_ = cuda::make_expert_kernels(queue_);
  std::map<std::array<int64_t, 4>, cuda::LinearTiling> tilings_;
};

cudaDeviceProp properties_of(int gpu) {
  cudaDeviceProp properties{};
  cuda::check(cudaGetDeviceProperties(&properties, gpu), "read the GPU's properties");
  return properties;
}

}  // namespace

GpuCount count_gpus() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess) return {count, ""};
  return {0, fmt::format("CUDA finds no GPU ({})", cudaGetErrorString(status))};
}

GpuFacts describe_gpu(int gpu) {
  const cudaDeviceProp properties = properties_of(gpu);
  return {properties.name,
          fmt::format("{:04x}:{:02x}:{:02x}.0", properties.pciDomainID, properties.pciBusID, properties.pciDeviceID),
          static_cast<int64_t>(properties.totalGlobalMem)};
}

CudaVersions cuda_versions() {
  const auto dotted = [](int code) { return fmt::format("{}.{}", code / 1000, code % 1000 / 10); };
  int served = 0;
  cudaDriverGetVersion(&served);
  std::string driver;
  std::ifstream("/sys/module/nvidia/version") >> driver;
  return {fmt::format("{}{}for CUDA {}", driver, driver.empty() ? "" : " ", dotted(served)), dotted(CUDART_VERSION),
          cuda::cublas_version()};
}

CudaBackend make_cuda_backend(int gpu) {
  const cudaDeviceProp properties = properties_of(gpu);
  if (properties.major * 10 + properties.minor < 75) {
    throw InputError("GPU {} ({}) has compute capability {}.{}, and 7.5 is needed; pass --device cpu", gpu,
                     properties.name, properties.major, properties.minor);
  }
  cuda::check(cudaSetDevice(gpu), "select the GPU");

  auto device = std::make_unique<cuda::CudaDevice>(properties.name);
  auto kernels = std::make_unique<CudaKernels>(*device);
  void* transfer_stream = device->transfer().queue().stream;
  return {std::move(device), std::move(kernels), transfer_stream, describe_gpu(gpu).bus_id};
}

}  // namespace partita
