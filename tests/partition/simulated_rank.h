#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "comm/simulated/simulated_link.h"
#include "partition/executor.h"

namespace partita {

// Rank 0 of two, on a virtual clock. A product takes a second for each weight, and fails the test if it overlaps a
// gather into the memory that it reads, or a reduction of the memory that it writes.
class SimulatedRank final : public Kernels, public TrainingKernels, private Collectives, private WeightReader {
 public:
  // `link_cost` is the seconds that a gather takes for each weight.
  SimulatedRank(ParameterTable table, const Schedule& schedule, const Budget& budget, double link_cost, int stage = 3)
      : layout(std::move(table), DType::f32, 0, 2, 0, stage),
        link_(device.transfer(), 2, {2 / link_cost}),
        store_(device, layout, *this),
        executor(device, *this, this, store_, schedule, make_plan(schedule, layout.unit_sizes(), budget), this) {}

  // What every weight of the named tensor holds.
  static float mark_of(const std::string& name) { return static_cast<float>(std::hash<std::string>()(name) % 1000003); }

  Collectives* collectives() { return this; }

  SimulatedDevice device;
  Layout layout;
  float last_weight = 0;

 private:
  struct Access {
    double filled_at = 0;
    double read_until = 0;
  };

  void read_rows(const Piece& piece, int64_t /*first_row*/, const Tensor& host) const override {
    std::fill_n(host.row<float>(), host.rows * host.cols, mark_of(piece.name));
  }

  void all_gather(std::vector<GatherPart> parts) override {
    const double start = device.transfer().now();
    link_.all_gather(parts);
    for (const GatherPart& part : parts) {
      std::copy_n(part.shard, sizeof(float), part.whole);
      EXPECT_GE(start, accesses_[part.whole].read_until) << "a gather overwrote weights in use";
      accesses_[part.whole].filled_at = device.transfer().now();
    }
  }

  void reduce_scatter(std::vector<ReducePart> parts) override {
    const double start = device.transfer().now();
    link_.reduce_scatter(parts);
    for (const ReducePart& part : parts) {
      Access& access = accesses_[reinterpret_cast<const std::byte*>(part.whole)];
      EXPECT_GE(start, access.read_until) << "a gradient was reduced before it was complete";
      access.filled_at = device.transfer().now();
    }
  }

  void exchange(const Exchange& exchange) override { link_.exchange(exchange); }
  void swap_with(int partner, const std::byte* sent, std::byte* received, int64_t bytes) override {
    link_.swap_with(partner, sent, received, bytes);
  }
  std::unique_ptr<Collectives> split(RankSplit how) override { return link_.split(how); }

  void use(const Tensor& weight, double seconds) {
    EXPECT_GE(device.compute().now(), accesses_[weight.data].filled_at) << "memory was used before its transfer ended";
    device.compute().spend(seconds);
    accesses_[weight.data].read_until = device.compute().now();
    last_weight = *weight.row<float>();
  }

  void run_linear(const Tensor& weight, const LinearOp&) override {
    use(weight, static_cast<double>(weight.rows * weight.cols));
  }
  void run_embed(const Tensor& table, const EmbedOp&) override { use(table, 0); }
  void run_join(const JoinOp&) override {}
  void run_pick(const PickOp&) override {}
  void run_normalize(const NormOp&) override {}
  void run_rotate(const RotaryOp&) override {}
  void run_copy(const Tensor&, const Tensor&) override {}
  void run_attend(const AttentionOp&) override {}
  void run_attend_backward(const AttentionBackwardOp&) override {}
  void run_attend_cached(const CachedAttentionOp&) override {}
  void run_gather(const GatherOp&) override {}
  void run_store(const StoreOp&) override {}
  void run_copy_words(std::span<const WordCopy>) override {}
  ExpertKernels& experts() override { throw std::logic_error("the simulated models have no experts"); }
  void run_cap(const Tensor&, float) override {}
  void run_fold_logits(const Tensor&, const LogitFold&) override {}
  void run_search(const SearchOp&) override {}

  void run_matmul(const MatmulOp& op) override {
    const Tensor& matrix = op.transposes_left ? op.output : op.right;
    use(matrix, static_cast<double>(matrix.rows * matrix.cols));
  }
  void run_clear(const Tensor& target) override { use(target, 0); }
  void run_dropout(const DropoutOp& op) override { use(op.input, 0); }
  void run_embed_backward(const Tensor& table_gradient, const EmbedBackwardOp&) override { use(table_gradient, 0); }
  void run_sum_rows(const Tensor&, const Tensor&) override {}
  void run_activate(const ActivateOp&) override {}
  void run_activate_backward(const ActivateOp&) override {}
  void run_normalize_backward(const NormBackwardOp&) override {}
  void run_rotate_backward(const RotaryBackwardOp&) override {}
  void run_logit_gradient(const LogitGradientOp&) override {}
  void run_add_squares(const Tensor&, float, const Tensor&) override {}
  void run_adam(const AdamOp&) override {}

  SimulatedLink link_;
  std::map<const std::byte*, Access> accesses_;
  ShardStore store_;

 public:
  Executor executor;
};

}  // namespace partita
