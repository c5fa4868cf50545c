#pragma once

#include <memory>

#include "kernels/training_ops.h"

namespace partita::cpu {

class Product {
 public:
  Product();
  ~Product();

  // output (+)= input * weight^T + bias
  void run(const Tensor& weight, const LinearOp& op);
  void run(const MultiplyOp& op) { run(op, /*transposes_right=*/false, /*bias=*/nullptr); }

 private:
  void run(const MultiplyOp& op, bool transposes_right, float* bias);

  class NativeBf16;
  std::unique_ptr<NativeBf16> native_bf16_;  // null on a CPU without bf16 instructions
};

// output (+)= scale * left * right, either factor transposed, all in fp32.
// Inside a parallel region it uses one thread.
void multiply(const Tensor& left, const Tensor& right, bool transpose_right, float scale, const Tensor& output,
              bool accumulate, bool transpose_left = false);

}  // namespace partita::cpu
