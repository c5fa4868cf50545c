// A block's share of a forward attention, for whole sequences and for the KV cache. One kernel serves both kinds of
// block, which is why a token gets the same bits from either.
#pragma once

#include <algorithm>

#include "kernels/cuda/attention_tile.cuh"
#include "kernels/cuda/head_bias.cuh"

namespace partita::cuda {

constexpr int kSegmentKeys = AttentionWork::kSegmentKeys;

// One of a block's rows. Those past its last repeat that one, and do not exist.
struct Query {
  int token;
  int position;
  int head;
  bool exists;
};

__device__ inline float largest_of(const float4& four) { return fmaxf(fmaxf(four.x, four.y), fmaxf(four.z, four.w)); }

// The softmax of one query over a run of segments. Its sums are weighted by 2^((score - maximum) * unit).
struct SoftmaxState {
  // Takes in the segments that follow. Sums then go through the result.
  struct Merge {
    __device__ float operator()(float earlier, float later) const {
      return fmaf(later, later_weight, __fmul_rn(earlier, earlier_weight));
    }

    float earlier_weight;
    float later_weight;
  };

  __device__ Merge append(const SoftmaxState& later, float unit) {
    const float largest = fmaxf(maximum, later.maximum);
    const Merge merge{power_of_two(__fmul_rn(maximum - largest, unit)),
                      power_of_two(__fmul_rn(later.maximum - largest, unit))};
    *this = {largest, merge(total, later.total)};
    return merge;
  }

  // Within a segment, in base 2. The maximum stays until a weight would pass 256, which fp16 still holds. Sums then
  // seldom need scaling after a segment's first tile.
  __device__ bool must_rise_for(float score) const { return score > __fadd_rn(maximum, 8); }
  // Before a tile whose largest score is `largest`. Returns the factor for the sums so far.
  __device__ float raise_to(float largest) {
    largest = must_rise_for(largest) ? largest : maximum;
    const float decay = power_of_two(maximum - largest);
    *this = {largest, __fmul_rn(total, decay)};
    return decay;
  }
  // Counts one of the tile's scores, and returns its weight.
  __device__ float weigh(float score, float scale) {
    const float weight = power_of_two(fmaf(score, scale, -maximum));
    total += weight;
    return weight;
  }
  __device__ float4 weigh(const float4& scores, float scale) {
    return {weigh(scores.x, scale), weigh(scores.y, scale), weigh(scores.z, scale), weigh(scores.w, scale)};
  }

  // After the last key: takes in the head's sink, if it has one, and returns the factor that finishes the sums.
  template <typename T>
  __device__ float finish(const PositionBias& bias, int head, float unit) {
    if (bias.sinks.rows == 0) return 1 / total;
    const float sink = static_cast<float>(row_of<T>(bias.sinks, 0)[head]);
    const float weight = append({unit == 1 ? __fmul_rn(sink, kLog2E) : sink, 1}, unit).earlier_weight;
    return weight / total;
  }

  // In base e, from base 2.
  __device__ float log_sum() const { return (maximum + __log2f(total)) * (1 / kLog2E); }

  float maximum = kNoScore;
  float total = 0;
};

// Up to kRows positions of one sequence, for one head.
template <int kRows>
class SequenceBlock : public AttentionTile<kRows> {
 public:
  __device__ explicit SequenceBlock(const AttentionOp& op)
      : AttentionTile<kRows>(AttentionTile<kRows>::of_block(op)), op_(op) {}

  __device__ Query query(int row) const {
    const int position = min(this->first + row, this->queries.count - 1);
    return {this->queries.start + position, position, this->head, position == this->first + row};
  }
  __device__ int key_end() const { return this->keys.count; }
  __device__ int row_count() const { return this->queries.count - this->first; }
  __device__ float* partial_of(const Query& /*query*/) const { return nullptr; }

  // The block's rows of the queries or the output.
  template <typename T>
  __device__ HeadRows<T> own_rows(const Tensor& all) const {
    HeadRows<T> rows(all, this->queries, this->head, op_.heads.size);
    rows.data = rows[this->first];
    rows.count = row_count();
    return rows;
  }
  template <typename T>
  __device__ HeadRows<T> memory_rows(bool of_values) const {
    return {of_values ? op_.memory.values : op_.memory.keys, this->keys, this->head / op_.heads.group, op_.heads.size};
  }

 private:
  const AttentionOp& op_;
};

// The rows of an ItemBlock in the queries or the output.
template <typename T>
struct PackedRows {
  __device__ T* operator[](int row) const {
    const int token = small_quotient(skipped + row, heads);
    return data + static_cast<int64_t>(token) * stride + (skipped + row - token * heads) * size;
  }

  T* data;
  int stride;
  int heads;  // of each token
  int skipped;
  int count;
  int size;
};

// One head's keys or values in the cache, by position.
template <typename T>
struct CachedRows {
  __device__ int slot_of(int key) const { return slots[min(key, count - 1)]; }
  __device__ const T* at(int key, int slot) const {
    return key == fresh_key ? fresh : data + static_cast<int64_t>(slot) * stride;
  }
  __device__ const T* operator[](int key) const { return at(key, slot_of(key)); }

  T* data;
  const T* fresh;
  const int32_t* slots;
  int stride;
  int fresh_key;  // the one that is not stored yet, or -1
  int count;
  int size;
};

// An item's tokens, for some of the heads that share one head of keys. Its rows are each token's heads in turn.
class ItemBlock {
 public:
  // Neighbouring blocks read neighbouring memory: `place` counts the blocks of one item.
  __device__ ItemBlock(const CachedAttentionOp& op, const AttentionItem& item, int place) : op_(op), item_(item) {
    const int most_heads = AttentionWork::heads_in_block(op.heads, op.bias.table.rows > 0);
    const int for_group = small_quotient(op.heads.group + most_heads - 1, most_heads);
    key_head_ = small_quotient(place, for_group);
    const int earlier = (place - key_head_ * for_group) * most_heads;
    head = key_head_ * op.heads.group + earlier;
    heads_ = min(most_heads, op.heads.group - earlier);
  }

  __device__ void skip_rows(int count) { skipped_ += count; }
  __device__ int row_count() const { return item_.tokens * heads_ - skipped_; }
  __device__ Query query(int row) const {
    const int place = skipped_ + min(row, row_count() - 1);
    const int further = small_quotient(place, heads_);
    const int token = item_.first_token + further;
    return {token, item_.tokens == 1 ? item_.least_position : *row_of<int32_t>(op_.positions, token),
            head + place - further * heads_, row < row_count()};
  }

  __device__ int key_end() const { return item_.end_key; }
  __device__ Range partners(int position) const {
    return {max(item_.first_key, op_.heads.first_key(position)),
            op_.causal ? min(item_.end_key, position + 1) : item_.end_key};
  }
  __device__ Range partners_of_any() const {
    return {partners(item_.least_position).first, partners(item_.greatest_position).end};
  }
  __device__ Range partners_of_all() const {
    return {partners(item_.greatest_position).first, partners(item_.least_position).end};
  }

  // Where the query's result goes if it is only partial, and otherwise null.
  __device__ float* partial_of(const Query& query) const {
    if (item_.part == AttentionItem::kWhole) return nullptr;
    const int index = *row_of<int32_t>(op_.work.first_partials, query.token) + item_.part;
    return row_of<float>(op_.work.partials, index) + query.head * (op_.heads.size + 2);
  }

  __device__ int key_width() const { return static_cast<int>(op_.cache.cols / 2); }

  template <typename T>
  __device__ PackedRows<T> own_rows(const Tensor& all) const {
    return {row_of<T>(all, item_.first_token) + head * op_.heads.size,
            static_cast<int>(all.stride),
            heads_,
            skipped_,
            row_count(),
            op_.heads.size};
  }
  template <typename T>
  __device__ CachedRows<T> memory_rows(bool of_values) const {
    const int col = key_head_ * op_.heads.size + (of_values ? key_width() : 0);
    return {row_of<T>(op_.cache, 0) + col,
            row_of<T>(op_.fresh, item_.first_token) + col,
            row_of<int32_t>(op_.table, item_.table_row),
            static_cast<int>(op_.cache.stride),
            fresh_key(),
            item_.end_key,
            op_.heads.size};
  }

  // Where the fresh key or value goes, or null if that is another block's task. No block reads this slot in this step.
  template <typename T>
  __device__ T* fresh_target(bool of_values) const {
    if (fresh_key() < 0 || head != key_head_ * op_.heads.group) return nullptr;
    const CachedRows<T> rows = memory_rows<T>(of_values);
    return rows.data + static_cast<int64_t>(rows.slot_of(rows.fresh_key)) * rows.stride;
  }

  // Once the previous kernel has ended. Odd threads store the value.
  template <typename T>
  __device__ void store_fresh_key(int thread = threadIdx.x, int threads = blockDim.x) const {
    store_fresh_key(fresh_target<T>(thread % 2 == 1), thread, threads);
  }
  template <typename T>
  __device__ void store_fresh_key(T* target, int thread, int threads) const {
    if (target == nullptr) return;
    const CachedRows<T> rows = memory_rows<T>(thread % 2 == 1);
    const bool aligned = (reinterpret_cast<uintptr_t>(target) | reinterpret_cast<uintptr_t>(rows.fresh)) % 16 == 0;
    for (int col = thread / 2 * 8; col < rows.size; col += threads / 2 * 8) {
      store_eight(target + col, load_eight(rows.fresh + col, rows.size - col, aligned), rows.size - col, aligned);
    }
  }

  int head;  // its first

 private:
  __device__ int fresh_key() const {
    const int own = item_.least_position;
    return op_.fresh.rows > 0 && own >= item_.first_key && own < item_.end_key ? own : -1;
  }

  const CachedAttentionOp& op_;
  AttentionItem item_;
  int key_head_;
  int heads_;
  int skipped_ = 0;
};

// One query of an ItemBlock, as four neighbouring lanes hold it for `mma`.
template <typename T>
class LaneQuery {
 public:
  __device__ LaneQuery(const CachedAttentionOp& op, const ItemBlock& block, const HeadBias<T>& bias, int row)
      : op_(op), block_(block), bias_(bias), own_(block.query(row)), partial_(block.partial_of(own_)) {
    const Range partners = block.partners(own_.position);
    first_partner_ = partners.first;
    partner_count_ = max(partners.end - partners.first, 0);
  }

  // This lane's two values of each eight.
  template <int kCount>
  __device__ void load(uint32_t (&pairs)[kCount]) const {
    const T* values = row_of<T>(op_.queries, own_.token) + own_.head * op_.heads.size + threadIdx.x % 4 * 2;
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      pairs[i] = 8 * i < op_.heads.size ? *reinterpret_cast<const uint32_t*>(values + 8 * i) : 0;
  }

  // Of this lane's scores for the sixteen keys from `first_key`: adds the bias, and takes out those it does not see.
  __device__ float4 adjusted(float4 four, int first_key) const {
    float scores[]{four.x, four.y, four.z, four.w};
    const auto each_score = [&](auto body) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        body(scores[i], first_key + static_cast<int>(threadIdx.x % 4) * 2 + i / 2 * 8 + i % 2);
    };
    if (bias_.is_by_key()) {
      each_score([&](float& score, int key) {
        score = fmaf(inverse_scale_, bias_.of_key(min(key, block_.key_end() - 1), own_.head - block_.head), score);
      });
    } else if (bias_.is_by_distance()) {
      each_score(
          [&](float& score, int key) { score = fmaf(inverse_scale_, bias_.of_distance(key - own_.position), score); });
    } else if (op_.heads.cap > 0) {
      each_score([cap = ScoreCap(op_.heads.cap, inverse_scale_)](float& score, int /*key*/) { score = cap(score); });
    }
    each_score([&](float& score, int key) {
      if (static_cast<unsigned>(key - first_partner_) >= partner_count_) score = -INFINITY;
    });
    return {scores[0], scores[1], scores[2], scores[3]};
  }

  // sums[i] is as `mma` leaves it for the eight columns from `col_of(i)`, with this query in the upper or lower half. A
  // partial result gets its state with its first columns.
  template <int kCount, typename ColOf>
  __device__ void store(const float (&sums)[kCount][4], int half, SoftmaxState state, ColOf col_of) const {
    const int size = op_.heads.size;
    const int own_col = threadIdx.x % 4 * 2;
    const auto each_pair = [&](auto body) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (col_of(i) < size) body(col_of(i) + own_col, sums[i][2 * half], sums[i][2 * half + 1]);
      }
    };
    if (!own_.exists) return;
    if (partial_ != nullptr) {
      each_pair([&](int col, float first, float second) {
        *reinterpret_cast<float2*>(partial_ + col) = {first, second};
      });
      if (col_of(0) + own_col == 0) *reinterpret_cast<float2*>(partial_ + size) = {state.maximum, state.total};
    } else {
      const float scale = state.finish<T>(op_.bias, own_.head, /*unit=*/1);
      T* const output = row_of<T>(op_.output, own_.token) + own_.head * size;
      each_pair([&](int col, float first, float second) {
        *reinterpret_cast<uint32_t*>(output + col) = pack<T>(first * scale, second * scale);
      });
    }
  }

 private:
  const CachedAttentionOp& op_;
  const ItemBlock& block_;
  const HeadBias<T>& bias_;
  float inverse_scale_ = 1 / op_.heads.score_scale;
  Query own_;
  float* partial_;
  int first_partner_;
  unsigned partner_count_;
};

// The items and the table were written before the pass began, so they may be read before the previous kernel ends.
template <typename Body>
__device__ inline void for_each_item(const CachedAttentionOp& op, int first, int stride, Body body) {
  const auto* const items = reinterpret_cast<const AttentionItem*>(op.work.items.data);
  const int count = *row_of<int32_t>(op.work.item_count, 0);
  // The first is on its way beside the count, and not after it.
  asm volatile("prefetch.global.L1 [%0];" ::"l"(items + min(first, static_cast<int>(op.work.items.rows) - 1)));
  for (int index = first; index < count; index += stride) body(items[index]);
  // A few blocks that wait are enough to keep the kernels in order, and the others make room.
  if (blockIdx.y == 0) await_predecessor();
}

// Each calls `attend(block, bias)` for this thread block's share, in blocks of kRows queries.

template <typename T, int kRows, typename Attend>
__device__ inline void for_each_block(const AttentionOp& op, Attend attend) {
  await_predecessor();
  const SequenceBlock<kRows> block(op);
  if (!block.empty()) attend(block, HeadBias<T>(op.bias, block.head));
}

// `attend` must await the previous kernel, and store the fresh key. `place` is as for an ItemBlock.
template <typename T, typename Attend>
__device__ inline void for_each_block(const CachedAttentionOp& op, int place, int rows, Attend attend) {
  for_each_item(op, blockIdx.y, gridDim.y, [&](const AttentionItem& item) {
    ItemBlock block(op, item, place);
    const HeadBias<T> bias(op.bias, block.head);
    do {
      attend(block, bias);
      __syncthreads();
      block.skip_rows(rows);
    } while (rows < AttentionWork::kBlockQueries && block.row_count() > 0);
  });
}

template <typename T, int kRows, typename Attend>
__device__ inline void for_each_block(const CachedAttentionOp& op, Attend attend) {
  for_each_block<T>(op, blockIdx.x, kRows, attend);
}

template <int kRows, typename Kernel>
void launch_blocks(Queue& queue, Kernel kernel, const AttentionOp& op, int threads, size_t shared_bytes) {
  launch_tiles<AttentionTile<kRows>>(queue, kernel, op, threads, shared_bytes, op);
}

inline dim3 grid_of(const CachedAttentionOp& op) {
  constexpr int64_t kMostItems = 65535;  // CUDA's limit
  return dim3(AttentionWork::blocks_for_item(op.heads, op.bias.table.rows > 0),
              std::clamp<int64_t>(op.work.items.rows, 1, kMostItems));
}

template <int kRows, typename Kernel, typename... Others>
void launch_blocks(Queue& queue, Kernel kernel, const CachedAttentionOp& op, int threads, size_t shared_bytes,
                   const Others&... others) {
  reserve_shared(kernel, shared_bytes);
  launch(queue, kernel, grid_of(op), threads, shared_bytes, op, others...);
}

}  // namespace partita::cuda
