#include "partition/in_place.h"

#include <algorithm>

namespace partita {
namespace {

// The rows of a matmul's operands start on sixteen bytes, as the fastest kernels need.
int64_t result_stride(const Layout& layout, ParameterId weight) {
  return round_up(layout.parameters[weight].stored_rows, 4);
}

}  // namespace

InPlace::Memory InPlace::take_memory(Arena& arena, const Layout& layout, const Segment& decode, int64_t most_rows) {
  int64_t input_cols = 2;  // room for an id
  int64_t result_cols = 0;
  for (const ParameterId id : decode.multiplied) {
    if (!layout.parameters[id].sharded) continue;
    input_cols = std::max(input_cols, layout.table.parameters[id].cols);
    result_cols = std::max(result_cols, result_stride(layout, id));
  }
  for (const ParameterId id : decode.looked_up) result_cols = std::max(result_cols, layout.table.parameters[id].cols);
  Segment::Routed routed{};
  for (const Segment::Routed& each : decode.routed) {
    if (!layout.parameters[each.stack].sharded) continue;
    routed = each;
    const Parameter& stack = layout.table.parameters[each.stack];
    input_cols = std::max(input_cols, each.chosen * stack.cols);
    result_cols = std::max(result_cols, each.chosen * stack.rows / each.count);
  }
  const int64_t rows = layout.group_size() * most_rows;
  const auto take_pairs = [&] { return arena.take(DType::i32, rows * routed.chosen, 1); };
  return {arena.take(layout.dtype, rows, input_cols),
          arena.take(DType::f32, rows, result_cols),
          arena.take(DType::f32, rows, result_cols),
          {routed.count, routed.chosen, take_pairs(), take_pairs(),
           arena.take(DType::i32, routed.count > 0 ? routed.count + 1 : 0, 1)}};
}

int64_t InPlace::bytes_needed(const Layout& layout, const Segment& decode, int64_t most_rows) {
  Arena counter;
  take_memory(counter, layout, decode, most_rows);
  return counter.used();
}

InPlace::InPlace(Device& device, Kernels& kernels, Collectives& collectives, const ShardStore& store,
                 const Segment& decode, int64_t most_rows)
    : kernels_(kernels),
      collectives_(collectives),
      store_(store),
      layout_(store.layout()),
      rows_(most_rows),
      arena_(Arena::fitted(device, [&](Arena& arena) { memory_ = take_memory(arena, layout_, decode, most_rows); })),
      order_(device) {}

// Rows that no rank fills hold stale values, whose results nothing reads.
int64_t InPlace::linear(ParameterId weight, const LinearOp& op) {
  const Tensor& shard = store_.stored(weight);
  const Tensor inputs = by_rank(memory_.inputs, layout_.dtype, shard.cols);
  const Tensor mine = own_rows(inputs, op.output.rows);
  op.norm ? kernels_.normalize({op.input, *op.norm, mine}) : kernels_.copy(op.input, mine);
  int64_t received = share(inputs);

  const Tensor results = by_rank(memory_.results, DType::f32, result_stride(layout_, weight));
  kernels_.linear(shard, {.input = inputs, .output = results.slice_cols(0, shard.rows)});
  received += hand_back(results);
  kernels_.join({{by_rank(memory_.received, DType::f32, results.cols), rows_, shard.rows},
                 op.bias,
                 op.output,
                 op.activation,
                 op.gated,
                 op.accumulate,
                 op.low_rank});
  if (op.rotary) kernels_.rotate(*op.rotary);
  return received;
}

// Here a row of the buffers holds a token's pairs, one beside another. Stale choices are still experts.
int64_t InPlace::expert_linear(ParameterId stack, const ExpertLinearOp& op) {
  const Tensor& shard = store_.stored(stack);
  const ParameterLayout& place = layout_.parameters[stack];
  const int64_t chosen = op.choices.chosen;
  const int64_t tokens = op.output.rows / chosen;
  const ExpertChoices choices = memory_.choices.of_tokens(layout_.group_size() * rows_);
  int64_t received = 0;
  if (!op.is_second || !has_choices_) {
    received += share_words(op.choices.experts.reshaped(tokens, chosen), choices.experts);
    kernels_.experts().sort(choices);
  }
  has_choices_ = !op.is_second;

  const int64_t of_token = op.is_second ? chosen : 1;
  const Tensor inputs = by_rank(memory_.inputs, layout_.dtype, of_token * shard.cols);
  const Tensor mine = own_rows(inputs, tokens).reshaped(op.input.rows, shard.cols);
  op.norm ? kernels_.normalize({op.input, *op.norm, mine}) : kernels_.copy(op.input, mine);
  received += share(inputs);

  const int64_t outputs = op.rows.each;
  const Tensor results = by_rank(memory_.results, DType::f32, chosen * outputs);
  kernels_.expert_linear(shard.slice_rows(0, place.owned_rows),
                         {.choices = choices,
                          .rows = {.each = outputs, .first = place.first_row},
                          .input = inputs.reshaped(inputs.rows * of_token, shard.cols),
                          .output = results.reshaped(results.rows * chosen, outputs)});
  received += hand_back(results);

  const bool activates = op.activation != Activation::none;
  const Tensor joined = activates ? op.matmul_scratch.reshaped(op.output.rows, outputs) : op.output;
  kernels_.experts().join({{memory_.received.reshaped(results.rows * chosen, outputs), rows_ * chosen, shard.rows},
                           op.choices.experts,
                           op.bias,
                           joined});
  if (activates) kernels_.activate({joined, op.activation, /*gated=*/true, {}, op.output});
  return received;
}

int64_t InPlace::embed(ParameterId table, const EmbedOp& op) {
  const Tensor& shard = store_.stored(table);
  const ParameterLayout& place = layout_.parameters[table];
  int64_t received = share_words(op.ids.slice_rows(0, op.output.rows), memory_.inputs);

  const Tensor results = by_rank(memory_.results, DType::f32, shard.cols);
  kernels_.embed(shard.slice_rows(0, place.owned_rows),
                 {by_rank(memory_.inputs, DType::i32, 1), op.first_id + place.first_row, results});
  received += hand_back(results);
  kernels_.pick({{by_rank(memory_.received, DType::f32, shard.cols), rows_, shard.rows},
                 layout_.table.parameters[table].rows,
                 op});
  return received;
}

void InPlace::end_pass() {
  order_.transfer_after_compute();
  collectives_.end_exchanges();
  order_.compute_after_transfer();
}

Tensor InPlace::by_rank(const Tensor& room, DType dtype, int64_t cols) const {
  return Tensor::dense(room.data, dtype, layout_.group_size() * rows_, cols);
}

int64_t InPlace::share(const Tensor& inputs) {
  const Tensor mine = own_rows(inputs, rows_);
  return exchange({mine.data, 0, inputs.data, mine.bytes()});
}

// They are copied as the bits of fp32 values.
int64_t InPlace::share_words(const Tensor& own, const Tensor& room) {
  const Tensor bits = by_rank(room, DType::f32, own.cols);
  kernels_.copy(Tensor::dense(own.data, DType::f32, own.rows, own.cols), own_rows(bits, own.rows));
  return share(bits);
}

int64_t InPlace::hand_back(const Tensor& results) {
  const int64_t bytes = results.bytes() / layout_.group_size();
  return exchange({results.data, bytes, memory_.received.data, bytes});
}

int64_t InPlace::exchange(const Exchange& exchange) {
  order_.transfer_after_compute();
  collectives_.exchange(exchange);
  order_.compute_after_transfer();
  return exchange.bytes * (layout_.group_size() - 1);
}

}  // namespace partita
