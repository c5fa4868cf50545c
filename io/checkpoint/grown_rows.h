#pragma once

#include <functional>

#include "core/tensor.h"

namespace partita {

// Fills a dense host tensor with a stored matrix's rows from `first_row` on.
using ReadRows = std::function<void(int64_t first_row, const Tensor& host)>;

// Fills `host` as `read` does, for an embedding that was resized. Each row past the `stored_rows` is the mean of those.
void read_grown_rows(int64_t stored_rows, int64_t first_row, const Tensor& host, const ReadRows& read);

}  // namespace partita
