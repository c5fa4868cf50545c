#pragma once

#include <memory>

#include "kernels/training_ops.h"

namespace partita::cpu {

class Matmul {
 public:
  Matmul();
  ~Matmul();

  // output (+)= input * weight^T + bias
  void run(const Tensor& weight, const LinearOp& op);
  void run(const MatmulOp& op);

 private:
  class NativeBf16;
  std::unique_ptr<NativeBf16> native_bf16_;  // null on a CPU without bf16 instructions
};

}  // namespace partita::cpu
