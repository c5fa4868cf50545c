#pragma once

#include <memory>

#include "kernels/expert_kernels.h"

namespace partita::cpu {

std::unique_ptr<ExpertKernels> make_expert_kernels();

}  // namespace partita::cpu
