#pragma once

#include <memory>

#include "kernels/training_ops.h"

namespace partita::cpu {

// An operation with no norm, no activation and no low-rank terms. Its bits depend neither on the number of rows nor on
// the threads.
void linear(const Tensor& weight, const LinearOp& op);

// Backward's products, through oneDNN.
class Matmul {
 public:
  Matmul();
  ~Matmul();

  void run(const MatmulOp& op);

 private:
  class NativeBf16;
  std::unique_ptr<NativeBf16> native_bf16_;  // null on a CPU without bf16 instructions
};

}  // namespace partita::cpu
