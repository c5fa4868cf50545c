#pragma once

#include <memory>

#include "core/weight_ops.h"

namespace partita::cpu {

// output (+)= input * weight^T + bias
class Product {
 public:
  Product();
  ~Product();

  void run(const Tensor& weight, const LinearOp& op);

 private:
  class NativeBf16;
  std::unique_ptr<NativeBf16> native_bf16_;  // null on a CPU without bf16 instructions
};

// output (+)= scale * left * right, or right^T, all in fp32. Inside a parallel region it uses one thread.
void multiply(const Tensor& left, const Tensor& right, bool transpose_right, float scale, const Tensor& output,
              bool accumulate);

}  // namespace partita::cpu
