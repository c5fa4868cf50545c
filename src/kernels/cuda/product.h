#pragma once

#include <cublasLt.h>

#include <array>
#include <map>

#include "core/device.h"
#include "core/weight_ops.h"
#include "kernels/cuda/queue.h"

namespace partita::cuda {

// output (+)= input * weight^T + bias through cuBLASLt, summed in fp32. The algorithm follows from the shape, never
// from timing, and fp32 is never rounded to TF32.
class Product {
 public:
  explicit Product(Device& device);
  ~Product();
  Product(const Product&) = delete;
  Product& operator=(const Product&) = delete;

  void run(Queue& queue, const Tensor& weight, const LinearOp& op);

 private:
  using Shape = std::array<int64_t, 12>;

  cublasLtHandle_t handle_ = nullptr;
  Buffer workspace_;
  std::map<Shape, cublasLtMatmulAlgo_t> algorithms_;
};

}  // namespace partita::cuda
