#pragma once

#include <cublasLt.h>

#include <array>
#include <map>

#include "core/device.h"
#include "kernels/cuda/queue.h"
#include "kernels/training_ops.h"

namespace partita::cuda {

// It loads cuBLASLt, as a Matmul does, and so may throw InputError.
std::string cublas_version();

// Backward's products, through cuBLASLt, summed in fp32. The algorithm follows from the shape, never from timing, and
// fp32 is never rounded to TF32.
class Matmul {
 public:
  explicit Matmul(Device& device);
  ~Matmul();
  Matmul(const Matmul&) = delete;
  Matmul& operator=(const Matmul&) = delete;

  void run(Queue& queue, const MatmulOp& op);

 private:
  using Shape = std::array<int64_t, 12>;  // all that the choice of an algorithm depends on

  cublasLtHandle_t handle_ = nullptr;
  Buffer workspace_;
  std::map<Shape, cublasLtMatmulAlgo_t> algorithms_;
};

}  // namespace partita::cuda
