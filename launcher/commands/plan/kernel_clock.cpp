#include "launcher/commands/plan/kernel_clock.h"

#include <cmath>

namespace partita {
namespace {

// More shares of the processor's peak. Attention's include the softmax.
constexpr double kGroupedShare = 0.6;
constexpr double kAttentionShare = 0.25;
constexpr double kLongAttentionShare = 0.7;  // in rows of kLongRow tokens or more, without a bias or dropout
constexpr int64_t kLongRow = 256;
constexpr double kBackwardAttentions = 2.5;  // it computes the weights again
constexpr int64_t kSearchPasses = 4;         // over the logits
constexpr int64_t kFewRows = 8;
constexpr double kFewRowsSeconds = 3e-6;
constexpr int64_t kManyRows = 1024;  // enough to fill a GPU with its largest tiles
constexpr int64_t kFewPairs = 32;

double attention_operations(const AttentionOp& op) {
  const int64_t keys = op.memory.keys.rows / op.key_sequences.count / (op.causal ? 2 : 1);
  const int64_t seen = op.heads.window > 0 ? std::min<int64_t>(keys, op.heads.window) : keys;
  const bool is_long = op.queries.rows >= kLongRow * op.query_sequences.count && op.bias.table.empty() &&
                       op.bias.by_key.empty() && !op.dropout.exists();
  return 4 * static_cast<double>(op.queries.rows * op.heads.width()) * static_cast<double>(seen) /
         (is_long ? kLongAttentionShare : kAttentionShare);
}

bool turns_whole_heads(const RotaryOp& op) {
  return op.vectors.dtype != DType::f32 && !op.interleaved && 2 * op.frequencies.cols == op.heads.size;
}

}  // namespace

void KernelClock::spend(int64_t bytes, double operations, double launches) {
  const double moving = static_cast<double>(bytes) / (kMemoryShare * processor_.memory_bytes);
  const double computing = operations / processor_.operations;
  stream_.spend(launches * processor_.launch_seconds +
                (processor_.reads_ahead ? std::max(moving, computing) : moving + computing));
}

void KernelClock::spend_on(std::initializer_list<Tensor> tensors, double operations, double launches) {
  int64_t bytes = 0;
  for (const Tensor& tensor : tensors) bytes += tensor.bytes();
  spend(bytes, operations, launches);
}

// A tiled matmul takes a second launch's time to fill its pipeline and to drain it.
void KernelClock::spend_on_matmul(std::initializer_list<Tensor> tensors, int64_t outputs, int64_t depth) {
  spend(0);
  spend_on(tensors, 2 * static_cast<double>(outputs) * static_cast<double>(depth) / kMatmulShare);
}

bool KernelClock::fuses_rotary(const Tensor& /*weight*/, const LinearOp& op) const {
  return processor_.fuses_matmuls && op.input.rows >= kManyRows && turns_whole_heads(op.rotary.value());
}

// With few rows, it loads weights while the previous kernel ends, which hides its launch. But it then adds its
// terms one after another, which takes kFewRowsSeconds however small the matrix is.
bool KernelClock::run_fused_linear(const Tensor& weight, const LinearOp& op) {
  constexpr int64_t kMostValuesWithNorm = 8192;
  const bool has_few_rows = op.input.rows <= kFewRows;
  if (op.low_rank.count > 0 && has_few_rows) return false;
  if (!processor_.fuses_matmuls || (op.norm && op.input.rows * op.input.cols > kMostValuesWithNorm)) return false;
  const double operations =
      2 * static_cast<double>(op.input.rows * weight.rows) * static_cast<double>(weight.cols) / kMatmulShare;
  spend_on({weight, op.input, op.output, op.kept, op.accumulate ? op.output : Tensor()},
           has_few_rows ? std::max(operations, kFewRowsSeconds * processor_.operations) : operations,
           has_few_rows ? 0 : 2);
  return true;
}

void KernelClock::run_linear(const Tensor& weight, const LinearOp& op) {
  spend_on_matmul({weight, op.input, op.output, op.accumulate ? op.output : Tensor()}, op.input.rows * weight.rows,
                  weight.cols);
}

bool KernelClock::run_fused_lm_head(const Tensor& weight, const LmHeadOp& op) {
  if (!processor_.fuses_matmuls || op.cap > 0 || op.fold.temperature != 1 || op.second_fold) return false;
  spend_on_matmul({weight, op.features, op.fold.kept}, op.features.rows * weight.rows, weight.cols);
  return true;
}

void KernelClock::run_matmul(const MatmulOp& op) {
  spend_on_matmul({op.left, op.right, op.output, op.accumulate ? op.output : Tensor()}, op.output.rows * op.output.cols,
                  op.transposes_right ? op.right.cols : op.right.rows);
}

// The tensor cores wait while an activation's results are stored.
bool KernelClock::run_fused_matmul(const MatmulOp& op) {
  if (!processor_.fuses_matmuls) return false;
  run_matmul(op);
  if (op.activation) spend_on({op.activation->gate_up, op.output}, 0, 0);
  return true;
}

bool KernelClock::run_fused_low_rank_products(const LowRankProductsOp& op) {
  if (processor_.fuses_matmuls) spend_on({op.wide}, 0, 2);
  return processor_.fuses_matmuls;
}

bool KernelClock::run_fused_spread(const SpreadOp& op) {
  if (processor_.fuses_matmuls) spend_on({op.output, op.accumulate ? op.output : Tensor()});
  return processor_.fuses_matmuls;
}

void KernelClock::run_attend(const AttentionOp& op) {
  spend_on({op.queries, op.memory.keys, op.memory.values, op.output}, attention_operations(op));
}

void KernelClock::run_attend_backward(const AttentionBackwardOp& op) {
  const KeyValues& memory = op.forward.memory;
  spend(4 * (op.forward.queries.bytes() + memory.keys.bytes()), kBackwardAttentions * attention_operations(op.forward));
}

bool KernelClock::run_fused_turn(const RotaryOp& turn, const CachedAttentionOp& op) {
  if (!processor_.fuses_matmuls || op.queries.rows > kFewRows || !turns_whole_heads(turn)) return false;
  run_attend_cached(op);
  return true;
}

void KernelClock::run_attend_cached(const CachedAttentionOp& op) {
  const AttentionWork& work = op.work;
  const auto seen = [&](int64_t keys, int64_t queries) {
    return op.heads.window > 0 ? std::min(keys, queries * op.heads.window) : keys;
  };
  const int64_t key_bytes = 2 * op.heads.key_width() * size_of(op.cache.dtype);
  if (!work.first_partials.empty()) spend(0);
  spend(seen(work.keys_read, work.items.rows) * key_bytes,
        4 * static_cast<double>(seen(work.scores, op.queries.rows) * op.heads.width()) / kAttentionShare,
        op.queries.rows <= kFewRows ? 1 : 2);
}

bool KernelClock::run_fused_linear(const Tensor& stack, const ExpertLinearOp& op) {
  if (!processor_.fuses_matmuls || op.output.rows > kFewPairs) return false;
  run_linear(stack, op);
  return true;
}

// Tokens are taken to choose their experts evenly and independently.
void KernelClock::run_linear(const Tensor& stack, const ExpertLinearOp& op) {
  const auto pairs = static_cast<double>(op.output.rows);
  const double count = op.choices.count;
  const double read = 1 - std::pow(1 - op.choices.chosen / count, pairs / op.choices.chosen);
  spend(static_cast<int64_t>(read * static_cast<double>(stack.bytes())) + op.input.bytes() + op.output.bytes(),
        2 * pairs * static_cast<double>(stack.rows * stack.cols) / count / kGroupedShare);
}

void KernelClock::run_sort(const ExpertChoices& choices) {
  if (choices.experts.rows > kFewPairs) spend_on({choices.experts, choices.order});
}

void KernelClock::run_add_gradient(const ExpertGradientOp& op) {
  spend_on({op.left, op.right, op.sums, op.accumulate ? op.sums : Tensor()},
           2 * static_cast<double>(op.left.rows * op.left.cols) * static_cast<double>(op.right.cols) / kGroupedShare);
}

void KernelClock::run_search(const SearchOp& op) {
  for (int64_t pass = 0; pass < kSearchPasses; ++pass) spend(op.step_rows() * op.logits.cols * size_of(DType::f32));
}

void KernelClock::run_adam(const AdamOp& op) {
  spend(op.gradient.bytes() +
        2 * (op.weights.bytes() + op.master_parts.bytes() + op.first_moment.bytes() + op.second_moment.bytes()));
}

}  // namespace partita
