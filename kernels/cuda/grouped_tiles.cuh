#pragma once

// A product for each expert, cut into tiles that the blocks of one launch share. Only the device knows how many pairs
// an expert has. A pair's rows are read and written where they lie, so nothing is copied into the experts' order.
#include "kernels/cuda/common.cuh"

namespace partita::cuda::grouped {

// With L the rows of `left` for an expert's pairs:
enum class Kind {
  transposing,  // L * W^T, where W is the expert's matrix in the stack `right`
  plain,        // L * W
  gradient,     // L^T * R, where R are the pairs' rows of `right`; the output is a stack
};

// How many pairs read one row of a factor. It divides by multiplying, which is exact for 32 bits.
struct Share {
  explicit Share(int count) : inverse(count == 1 ? 0 : UINT64_MAX / count + 1) {}
  __device__ uint32_t row_of_pair(uint32_t pair) const { return inverse == 0 ? pair : __umul64hi(pair, inverse); }

  uint64_t inverse;
};

struct Product {
  ExpertChoices choices;
  ExpertRows rows;
  Tensor left;
  Tensor right;
  Tensor bias;
  Tensor output;
  bool accumulate;
  float scale;
  Share left_share;
  Share right_share;
};

// In shared memory: where each expert's pairs and tiles start.
struct Starts {
  int pairs[ExpertChoices::kMostExperts + 1];
  int tiles[ExpertChoices::kMostExperts + 1];
};

// kRows by kCols of one expert's output. Neighbouring tiles have the same columns, and so share their weights.
template <typename T, Kind kKind, int kRows, int kCols>
class Tile {
 public:
  // The whole block calls this. Returns the number of tiles.
  __device__ static int count(const Product& op, Starts& starts) {
    const int experts = op.choices.count;
    for (int i = threadIdx.x; i <= experts; i += blockDim.x) starts.pairs[i] = *row_of<int32_t>(op.choices.offsets, i);
    __syncthreads();
    for (int first = 0, sum = 0; threadIdx.x < kWarp && first <= experts; first += kWarp) {
      const int expert = first + threadIdx.x;
      const int own = expert < experts ? tiles_of(op, starts, expert) : 0;
      int upto = own;
#pragma unroll
      for (int distance = 1; distance < kWarp; distance *= 2) {
        const int earlier = __shfl_up_sync(kAllLanes, upto, distance);
        if (threadIdx.x >= distance) upto += earlier;
      }
      if (expert <= experts) starts.tiles[expert] = sum + upto - own;
      sum += __shfl_sync(kAllLanes, upto, kWarp - 1);
    }
    __syncthreads();
    return starts.tiles[experts];
  }

  __device__ Tile(const Product& op, const Starts& starts, int index) : op_(&op) {
    for (int end = op.choices.count; end - expert_ > 1;) {
      const int middle = (expert_ + end) / 2;
      starts.tiles[middle] <= index ? expert_ = middle : end = middle;
    }
    first_place_ = starts.pairs[expert_];
    places_ = starts.pairs[expert_ + 1] - first_place_;
    const int down = (height(op, places_) + kRows - 1) / kRows;
    const int place = index - starts.tiles[expert_];
    first_row = place % down * kRows;
    first_col = place / down * kCols;
  }

  // The terms of each sum.
  __device__ int depth() const { return kKind == Kind::gradient ? places_ : static_cast<int>(op_->left.cols); }

  // What names a row of L, of W or R, and of the output: a pair, or -1 for none, or else a row of the expert's matrix.
  // Reading a pair takes a while, so it can be done well before its row is needed.
  __device__ int left_key(int row) const { return pair_at(row); }
  __device__ int right_key(int row) const { return kKind == Kind::gradient ? pair_at(row) : row; }
  __device__ int output_key(int row) const { return kKind == Kind::gradient ? row : pair_at(row); }

  // Each is null if there is no such row.
  __device__ const T* left_row(int key) const {
    return row_of_pair<const T>(op_->left, key, op_->left_share.row_of_pair(key));
  }
  __device__ const T* right_row(int key) const {
    if constexpr (kKind == Kind::gradient)
      return row_of_pair<const T>(op_->right, key, op_->right_share.row_of_pair(key));
    return row_of_stack<const T>(op_->right, key);
  }
  template <typename Out>
  __device__ Out* output_row(int key) const {
    if constexpr (kKind == Kind::gradient) return row_of_stack<Out>(op_->output, key);
    return row_of_pair<Out>(op_->output, key, key);
  }

  // It may lie outside a shard.
  __device__ int stack_row(int own_row) const {
    return static_cast<int>(op_->rows.row(op_->choices.count, expert_, own_row));
  }
  // Of the expert's output.
  __device__ int rows() const { return height(*op_, places_); }

  // The output's columns that are written: for a shard, those that it has rows for.
  __device__ int2 written_cols() const {
    const int width = op_->output.cols;
    if (kKind != Kind::transposing || op_->rows.interleaved) return {0, width};
    const auto start = static_cast<int>(op_->rows.row(op_->choices.count, expert_, 0));
    return {max(-start, 0), min(width, static_cast<int>(op_->right.rows) - start)};
  }

  __device__ bool is_plain_sum() const { return op_->scale == 1 && op_->bias.rows == 0; }
  // From a sum, with the scale and the bias.
  __device__ float finished(float sum, int col) const {
    sum = __fmul_rn(sum, op_->scale);
    if (op_->bias.rows == 0 || col >= op_->output.cols) return sum;
    return __fadd_rn(sum, static_cast<float>(row_of<T>(op_->bias, 0)[expert_ * op_->output.cols + col]));
  }

  template <typename Out>
  __device__ void store(Out* row, int col, float value) const {
    const int2 written = written_cols();
    if (row == nullptr || col < written.x || col >= written.y) return;
    row[col] = static_cast<Out>(op_->accumulate ? __fadd_rn(static_cast<float>(row[col]), value) : value);
  }

  int first_row;
  int first_col;

 private:
  __device__ static int height(const Product& op, int pairs) {
    return kKind == Kind::gradient ? static_cast<int>(op.rows.each) : pairs;
  }

  __device__ static int tiles_of(const Product& op, const Starts& starts, int expert) {
    const int64_t start = op.rows.row(op.choices.count, expert, 0);
    if (kKind == Kind::transposing && (start + op.rows.each <= 0 || start >= op.right.rows)) return 0;
    const int rows = height(op, starts.pairs[expert + 1] - starts.pairs[expert]);
    return (rows + kRows - 1) / kRows * static_cast<int>(ceil_div(op.output.cols, kCols));
  }

  __device__ int pair_at(int place) const {
    return place < places_ ? row_of<int32_t>(op_->choices.order, 0)[first_place_ + place] : -1;
  }

  template <typename Value>
  __device__ static Value* row_of_pair(const Tensor& matrix, int pair, uint32_t row) {
    return pair < 0 ? nullptr : row_of<Value>(matrix, row);
  }

  template <typename Value>
  __device__ Value* row_of_stack(const Tensor& stack, int own_row) const {
    const int row = stack_row(own_row);
    const bool exists = own_row < static_cast<int>(op_->rows.each) && row >= 0 && row < static_cast<int>(stack.rows);
    return exists ? row_of<Value>(stack, row) : nullptr;
  }

  const Product* op_;
  int expert_ = 0;
  int first_place_;
  int places_;
};

// For factors in 16 bits whose rows are whole pieces of sixteen bytes.
bool fits_tensor_cores(const Gpu& gpu, const Tensor& factor);
void multiply_on_tensor_cores(Queue& queue, Kind kind, const Product& op);

// Calls `body` with the kind as a constant.
template <typename Body>
void with_kind(Kind kind, Body body) {
  kind == Kind::transposing ? body(std::integral_constant<Kind, Kind::transposing>())
  : kind == Kind::plain     ? body(std::integral_constant<Kind, Kind::plain>())
                            : body(std::integral_constant<Kind, Kind::gradient>());
}

}  // namespace partita::cuda::grouped
