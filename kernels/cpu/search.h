#pragma once

#include "kernels/search/search_op.h"

namespace partita::cpu {

void step_search(const SearchOp& op);

}  // namespace partita::cpu
