// Cached attention for a step of very few queries, on Hopper. One block would take too long to read a head's keys, so a
// cluster of blocks shares each segment, and loads it while the previous kernel is still running. Each block scores
// some of the keys and sends the scores to all. Each then adds up some of the values' columns. The sums are those of
// attention_mma.cu, in the same order, so the bits are the same. It can also turn the queries and the fresh key.
#include "kernels/cuda/attention_block.cuh"
#include "kernels/cuda/attention_panels.cuh"
#include "kernels/cuda/early.cuh"
#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/rotary.cuh"

namespace partita::cuda {
namespace {

using namespace warpgroup;

constexpr int kMostQueries = 8;
constexpr int kTiles = kSegmentKeys / kSide;
constexpr int kMostBlocksOfProcessor = 2;

constexpr int cluster_size(int panels) { return panels == 1 ? kTiles / 2 : kTiles; }

// To turn, a thread takes eight pairs. The last of a block's heads is the key.
constexpr int turned_heads(int panels) { return kThreads / (panels * kSide / 16); }

// Of one query, over a segment. A four is what a lane gives `mma` for the sixteen keys of one step.
struct Scores {
  float4 fours[kTiles][kSteps][4];
  float4 spare[4];  // puts neighbouring queries on different banks
};

// In shared memory. Each query's Scores follow it.
template <int kPanels>
struct Shared {
  static constexpr int kBlocks = cluster_size(kPanels);
  static constexpr int kPieces = kPanels * kSide / 8 / kBlocks;  // of a value, eight columns each, that a block adds up

  Panel keys[kTiles / kBlocks][kPanels];
  uint4 values[kPieces][kSegmentKeys];
  uint4 queries[kMostQueries][8 * kPanels + 1];
  float largest[kMostQueries][kTiles];
  float decays[kTiles][kMostQueries];
  float maxima[kMostQueries];  // over the segment
  uint64_t scores_are_here;
};

#if defined(__CUDA_ARCH_FEAT_SM90_ALL) && CUDART_VERSION >= 12010

using namespace hopper;

constexpr int kWarps = kThreads / kWarp;

// A thread has the query of row lane / 4. The first warps move the fresh key, and the last two add up the values.
template <typename T, int kPanels, bool kTurns>
class ClusterAttention {
  using Memory = Shared<kPanels>;
  static constexpr int kBlocks = Memory::kBlocks;
  static constexpr int kPieces = Memory::kPieces;
  static constexpr int kOwnTiles = kTiles / kBlocks;
  static constexpr int kThreadsOfQuery = kThreads / kMostQueries;  // that copy it
  static constexpr int kOwnPieces = kPieces / 2;

  struct Results {
    float sums[kOwnPieces][4] = {};
    SoftmaxState state;
  };

 public:
  // `parity` is that of the barrier's present phase, which outlasts an item.
  __device__ ClusterAttention(const CachedAttentionOp& op, const RotaryOp& turn, const ItemBlock& block,
                              const HeadBias<T>& bias, int most_rows, int& parity)
      : op_(op),
        turn_(turn),
        block_(block),
        memory_(shared_after<T, Memory>(op.bias)),
        keys_(block.memory_rows<T>(false)),
        query_(op, block, bias, lane() / 4),
        rows_(min(block.row_count(), most_rows)),
        scores_(reinterpret_cast<Scores*>(&memory_ + 1)[min(lane() / 4, rows_ - 1)]),
        copied_query_(opaque(threadIdx.x / kThreadsOfQuery < rows_
                                 ? block.own_rows<T>(op.queries)[threadIdx.x / kThreadsOfQuery]
                                 : nullptr)),
        parity_(parity) {}

  __device__ void run() {
    const Range seen = block_.partners_of_any();
    end_ = seen.end;
    Results earlier;
    const int storer = kTurns ? 2 * threadIdx.x + 1 : threadIdx.x;  // turning stores the key
    T* fresh_target = nullptr;
    if (!op_.is_cache_settled || seen.first >= end_) await_predecessor();
    for (first_key_ = seen.first / kSide * kSide; first_key_ < end_;) {
      const int next = (first_key_ / kSegmentKeys + 1) * kSegmentKeys;
      tiles_ = (min(end_, next) - first_key_ + kSide - 1) / kSide;
      prepare_segment();
      admit_successor();  // whose weights would have delayed those loads
      fresh_target = early(rank() == 0 ? block_.fresh_target<T>(storer % 2 == 1) : nullptr);
      if constexpr (kTurns) {
        stage_turned();
      } else {
        await_predecessor();
        start_copying_queries();
        start_copying_fresh_key();
        start_copying_fresh_value();
      }
      send_scores();
      weigh_scores();
      if (warp_ >= kWarps - 2) {
        const Results results = add_values();
        first_key_ <= seen.first ? void(earlier = results) : append(earlier, results);
      }
      first_key_ = next;
      if (first_key_ < end_) __syncthreads();
    }
    if (warp_ >= kWarps - 2 && lane() / 4 < rows_)
      query_.store(earlier.sums, 0, earlier.state, [&](int i) { return (rank() * kPieces + first_piece() + i) * 8; });
    block_.store_fresh_key(fresh_target, storer, kTurns ? 2 * kThreads : kThreads);
  }

 private:
  __device__ static int lane() { return threadIdx.x % kWarp; }
  __device__ static int rank() { return blockIdx.x % kBlocks; }

  __device__ float4& scores_of(int tile, int step) const { return scores_.fours[tile][step][lane() % 4]; }

  // Starts to copy what is in the cache, and returns once every block of the cluster is ready for scores.
  __device__ void prepare_segment() const {
    if (threadIdx.x == 0)
      arrive_expecting(shared_address(&memory_.scores_are_here), tiles_ * rows_ * kSide * sizeof(float));
    signal_cluster();
    constexpr int kValueRows = kSegmentKeys * kPieces / kThreads;
    const auto key_place = [](int i) {
      return (rank() + i / kRowsOfThread * kBlocks) * kSide + staged_row(i % kRowsOfThread);
    };
    const auto value_place = [](int i) { return static_cast<int>(threadIdx.x + i * kThreads) / kPieces; };
    int key_slots[kOwnTiles * kRowsOfThread];
    int value_slots[kValueRows];
#pragma unroll
    for (int i = 0; i < kOwnTiles * kRowsOfThread; ++i) key_slots[i] = keys_.slot_of(first_key_ + key_place(i));
#pragma unroll
    for (int i = 0; i < kValueRows; ++i) value_slots[i] = keys_.slot_of(first_key_ + value_place(i));
    __syncwarp();  // otherwise the compiler moves each load down to its copy, and they no longer overlap

    // The compiler would work these out again for each copy.
    const int key_col = threadIdx.x % 8 * 8;
    const int value_col = (rank() * kPieces + threadIdx.x % kPieces) * 8;
    const auto* const keys = reinterpret_cast<const std::byte*>(opaque(keys_.data + key_col));
    const auto* const values = reinterpret_cast<const std::byte*>(opaque(keys_.data + block_.key_width() + value_col));
    const uint32_t slot_bytes = early(static_cast<uint32_t>(keys_.stride * sizeof(T)));
    const int cols = early(keys_.size);
    const auto start = [&](uint4& target, const std::byte* first, int slot, int place, int col) {
      const std::byte* source = opaque(first + static_cast<uint64_t>(static_cast<uint32_t>(slot)) * slot_bytes);
      if (place < tiles_ * kSide && place != fresh_place())
        start_copy(target, source, place < end_ - first_key_ && col < cols);
    };
#pragma unroll
    for (int i = 0; i < kOwnTiles * kRowsOfThread * kPanels; ++i) {
      const int row = i / kPanels;
      const int panel = i % kPanels;
      uint4* const own = &memory_.keys[row / kRowsOfThread][panel].piece(staged_row(0), threadIdx.x % 8);
      start(own[row % kRowsOfThread * kThreads], keys + panel * kSide * sizeof(T), key_slots[row], key_place(row),
            panel * kSide + key_col);
    }
#pragma unroll
    for (int i = 0; i < kValueRows; ++i)
      start(memory_.values[threadIdx.x % kPieces][value_place(i)], values, value_slots[i], value_place(i), value_col);
    await_cluster();
  }

  __device__ void start_copying_queries() const {
#pragma unroll
    for (int first = 0; first < 8 * kPanels; first += kThreadsOfQuery) {
      const int piece = first + threadIdx.x % kThreadsOfQuery;
      if (piece < 8 * kPanels)
        start_copy(memory_.queries[threadIdx.x / kThreadsOfQuery][piece], copied_query_ + piece * 8,
                   copied_query_ != nullptr && piece * 8 < keys_.size);
    }
  }

  // In the segment. It is too large if the fresh key lies elsewhere.
  __device__ unsigned fresh_place() const { return keys_.fresh_key - first_key_; }
  __device__ bool has_fresh_key() const { return fresh_place() < tiles_ * kSide; }
  __device__ bool scores_fresh_key() const { return has_fresh_key() && fresh_place() / kSide % kBlocks == rank(); }
  __device__ uint4& fresh_key_piece(int piece) const {
    return memory_.keys[fresh_place() / kSide / kBlocks][piece / 8].piece(fresh_place() % kSide, piece % 8);
  }

  __device__ void start_copying_fresh_key() const {
    if (threadIdx.x < 8 * kPanels && scores_fresh_key())
      start_copy(fresh_key_piece(threadIdx.x), keys_.fresh + threadIdx.x * 8, threadIdx.x * 8 < keys_.size);
  }

  __device__ void start_copying_fresh_value() const {
    const unsigned piece = threadIdx.x - kWarp;
    const int col = (rank() * kPieces + piece) * 8;
    if (piece < kPieces && has_fresh_key())
      start_copy(memory_.values[piece][fresh_place()], keys_.fresh + block_.key_width() + col, col < keys_.size);
  }

  // The angles are found while the previous kernel is still running.
  __device__ void stage_turned() const {
    constexpr int kLanes = kThreads / turned_heads(kPanels);
    const int head = threadIdx.x / kLanes;
    const int first = threadIdx.x % kLanes * 8;
    const bool is_key = head == turned_heads(kPanels) - 1;
    const bool exists = is_key ? has_fresh_key() : head < rows_;
    const T* const source = opaque(is_key ? keys_.fresh : block_.own_rows<T>(op_.queries)[min(head, rows_ - 1)]);
    T* const target = opaque(is_key && exists && rank() == 0 ? block_.fresh_target<T>(false) : nullptr);
    EightPairs<T, false> own(turn_, is_key ? turn_.key_norm : turn_.query_norm, first);
    const auto position = static_cast<float>(is_key ? keys_.fresh_key : block_.query(head).position);
    Angle angles[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      angles[i] = Angle::of<T>(position, row_of<float>(turn_.frequencies, 0)[first + i]);
      asm volatile("" : "+f"(angles[i].sine), "+f"(angles[i].cosine));
    }
    await_predecessor();
    own.load(source, exists);
    start_copying_fresh_value();
    own.turn([&](int i) { return angles[i]; });
    if (target != nullptr) own.store(target);
    if (is_key ? !scores_fresh_key() : !exists) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int piece = own.place(half) / 8;
      (is_key ? fresh_key_piece(piece) : memory_.queries[head][piece]) = reinterpret_cast<const uint4&>(own.runs[half]);
    }
  }

  // Each warp scores sixteen keys of each of the block's tiles.
  __device__ void send_scores() const {
    finish_copies();
    __syncthreads();
    if (rank() >= tiles_) return;
    float products[kOwnTiles][2][4] = {};
#pragma unroll
    for (int step = 0; step < kPanels * kSteps; ++step) {
      // The lower eight rows repeat the upper.
      const uint4 a = load_matrices<false>(memory_.queries[lane() % 8][2 * step + lane() / 16]);
#pragma unroll
      for (int i = 0; i < kOwnTiles; ++i) {
        const uint4 b = load_matrices<false>(memory_.keys[i][step / kSteps].piece(
            16 * warp_ + lane() / 16 * 8 + lane() % 8, step % kSteps * 2 + lane() / 8 % 2));
        mma<T>(products[i][0], a.x, a.y, a.z, a.w, b.x, b.y);
        mma<T>(products[i][1], a.x, a.y, a.z, a.w, b.z, b.w);
      }
    }
#pragma unroll
    for (int i = 0; i < kOwnTiles; ++i) {
      const int tile = rank() + i * kBlocks;
      if (tile >= tiles_ || lane() / 4 >= rows_) continue;
      const auto& [low, high] = products[i];
      const float4 scores = query_.adjusted({low[0], low[1], high[0], high[1]}, first_key_ + tile * kSide + 16 * warp_);
#pragma unroll
      for (int other = 0; other < kBlocks; ++other)
        send_in_cluster(scores, shared_address(&scores_of(tile, warp_)), shared_address(&memory_.scores_are_here),
                        other);
    }
  }

  // Each warp turns the scores of two tiles into weights, by the maximum that a pass over the tiles would have there.
  __device__ void weigh_scores() const {
    constexpr int kCount = kTiles / kWarps;
    const float scale = op_.heads.score_scale * kLog2E;
    const int row = lane() / 4;
    await_phase(shared_address(&memory_.scores_are_here), parity_);
    parity_ ^= 1;
    float4 scores[kCount][kSteps];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      float largest = -INFINITY;
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        scores[i][step] = scores_of(warp_ + i * kWarps, step);
        largest = fmaxf(largest, largest_of(scores[i][step]));
      }
      memory_.largest[row][warp_ + i * kWarps] = __fmul_rn(reduce_lanes<4>(largest, Maximum()), scale);
    }
    __syncthreads();
    const auto largest = reinterpret_cast<const Run<float, kTiles>&>(memory_.largest[row]);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int tile = warp_ + i * kWarps;
      if (tile >= tiles_) break;
      SoftmaxState state;
#pragma unroll
      for (int before = 0; before < kTiles - 1; ++before)
        state.maximum = before < tile && state.must_rise_for(largest[before]) ? largest[before] : state.maximum;
      memory_.decays[tile][row] = state.raise_to(memory_.largest[row][tile]);
      if (tile == tiles_ - 1) memory_.maxima[row] = state.maximum;
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const float4 weights = state.weigh(scores[i][step], scale);
        if (row < rows_) scores_of(tile, step) = weights;
      }
    }
    __syncthreads();
  }

  // A tile's factors are loaded while the sums of the tile before are under way.
  __device__ Results add_values() const {
    struct Factors {
      float decay;
      float4 weights[kSteps];
      uint4 values[kOwnPieces][kSteps / 2];
    };
    const auto load = [&](int tile) {
      Factors factors{memory_.decays[tile][lane() / 4]};
#pragma unroll
      for (int step = 0; step < kSteps; ++step) factors.weights[step] = scores_of(tile, step);
#pragma unroll
      for (int i = 0; i < kOwnPieces * kSteps / 2; ++i) {
        factors.values[i / 2][i % 2] =
            load_matrices<true>(memory_.values[first_piece() + i / 2][tile * kSide + i % 2 * 32 + lane()]);
      }
      return factors;
    };
    Results results{.state = {memory_.maxima[lane() / 4]}};
    float& total = results.state.total;
    Factors next = load(0);
#pragma unroll 2
    for (int tile = 0; tile < tiles_; ++tile) {
      const Factors factors = next;
      next = load(min(tile + 1, tiles_ - 1));
      total = __fmul_rn(total, factors.decay);
#pragma unroll
      for (int i = 0; i < 2 * kOwnPieces; ++i) results.sums[i / 2][i % 2] *= factors.decay;
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const float4& weights = factors.weights[step];
        total = total + weights.x + weights.y + weights.z + weights.w;
#pragma unroll
        for (int piece = 0; piece < kOwnPieces; ++piece) {
          const uint4& b = factors.values[piece][step / 2];
          mma<T>(results.sums[piece], pack<T>(weights.x, weights.y), 0, pack<T>(weights.z, weights.w), 0,
                 step % 2 == 0 ? b.x : b.z, step % 2 == 0 ? b.y : b.w);
        }
      }
    }
    total = reduce_lanes<4>(total, Sum());
    return results;
  }

  __device__ int first_piece() const { return warp_ % 2 * kOwnPieces; }

  __device__ static void append(Results& earlier, const Results& later) {
    const SoftmaxState::Merge merge = earlier.state.append(later.state, 1);
#pragma unroll
    for (int i = 0; i < 2 * kOwnPieces; ++i)
      earlier.sums[i / 2][i % 2] = merge(earlier.sums[i / 2][i % 2], later.sums[i / 2][i % 2]);
  }

  const CachedAttentionOp& op_;
  const RotaryOp& turn_;
  const ItemBlock& block_;
  Memory& memory_;
  CachedRows<T> keys_;
  LaneQuery<T> query_;
  int rows_;
  unsigned warp_ = uniform(threadIdx.x / kWarp);
  Scores& scores_;
  const T* copied_query_;
  int& parity_;
  int end_;
  // Of the segment at hand.
  int first_key_;
  int tiles_;
};

#endif

// With fewer registers, a step would wait for spilled ones.
template <typename T, int kPanels, bool kTurns>
__global__ void __launch_bounds__(kThreads, kPanels == 4 ? 3 : 4)
    cluster_attention_kernel(const __grid_constant__ CachedAttentionOp op, const __grid_constant__ RotaryOp turn,
                             int most_rows) {
#if defined(__CUDA_ARCH_FEAT_SM90_ALL) && CUDART_VERSION >= 12010
  if (threadIdx.x == 0) {
    make_barrier(shared_address(&shared_after<T, Shared<kPanels>>(op.bias).scores_are_here), 1);
    publish_barriers();
  }
  int parity = 0;
  for_each_block<T>(op, blockIdx.x / cluster_size(kPanels), most_rows,
                    [&](const ItemBlock& block, const HeadBias<T>& bias) {
                      ClusterAttention<T, kPanels, kTurns>(op, turn, block, bias, most_rows, parity).run();
                    });
#endif
}

template <typename T, int kPanels>
bool try_launch(Queue& queue, const CachedAttentionOp& op, const RotaryOp* turn) {
  const int heads = AttentionWork::heads_in_block(op.heads, op.bias.table.rows > 0);
  const int rows = static_cast<int>(std::min<int64_t>(heads * op.queries.rows, kMostQueries));
  dim3 grid = grid_of(op);
  grid.x *= cluster_size(kPanels);
  const size_t bytes =
      HeadBias<T>::shared_bytes(op.bias) + alignof(Panel) + sizeof(Shared<kPanels>) + rows * sizeof(Scores);
  const int64_t most_blocks = queue.gpu.multiprocessors * kMostBlocksOfProcessor;
  if (heads > kMostQueries || int64_t{grid.x} * grid.y > most_blocks || bytes > queue.gpu.shared_bytes) return false;
  // A cluster goes over the keys once for each `rows` of an item's queries.
  if (heads * op.queries.rows > 2 * kMostQueries * grid.y) return false;
  if (turn != nullptr && (!is_in_eights(*turn) || turn->interleaved || 2 * turn->frequencies.cols != kPanels * kSide ||
                          rows >= turned_heads(kPanels)))
    return false;
  const auto kernel =
      turn != nullptr ? cluster_attention_kernel<T, kPanels, true> : cluster_attention_kernel<T, kPanels, false>;
  reserve_shared(kernel, bytes);
  prefer_shared(kernel);
  launch(queue, kernel, Grid(grid, cluster_size(kPanels)), kThreads, bytes, op, turn != nullptr ? *turn : RotaryOp(),
         rows);
  return true;
}

}  // namespace

bool try_attend_in_clusters(Queue& queue, const CachedAttentionOp& op, const RotaryOp* turn) {
  if (!queue.gpu.has_wgmma() || CUDART_VERSION < 12010) return false;
  bool launched = false;
  with_panels(op.output.dtype, op.heads, [&]<typename T, typename Panels>(T, Panels) {
    launched = try_launch<T, Panels::value>(queue, op, turn);
  });
  return launched;
}

}  // namespace partita::cuda
