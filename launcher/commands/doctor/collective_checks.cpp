#include "launcher/commands/doctor/collective_checks.h"

#include "core/random.h"
#include "core/stream_order.h"

namespace partita {
namespace {

// One collective, on a matrix that the rank sends and another that it receives. Each has a row for every rank.
class Trial {
 public:
  enum class Kind { all_gather, reduce_scatter, all_to_all, gathering_exchange };

  Trial(Device& device, Collectives& collectives, Kind kind, int place, int ranks, int64_t cols)
      : device_(device),
        collectives_(collectives),
        kind_(kind),
        place_(place),
        buffer_(device.allocate(2 * cols * ranks * size_of(DType::f32))),
        sent_(Tensor::dense(buffer_.get(), DType::f32, ranks, cols)),
        received_(sent_.slice_rows(ranks, ranks)),
        order_(device) {}

  // Later launches of a graph must move new values, so each round has its own.
  bool passes(bool in_graph) {
    const std::unique_ptr<Graph> graph = in_graph ? device_.capture([&] { enqueue(); }) : nullptr;
    bool is_right = true;
    for (int round = 0; round < 2; ++round) {
      const std::vector<float> values =
          matrix([&](int64_t row, int64_t col) { return value(round, place_, row, col); });
      device_.write(sent_, values);
      device_.write(received_, values);
      graph ? graph->launch() : enqueue();
      is_right &=
          device_.read<float>(received_) == matrix([&](int64_t row, int64_t col) { return expected(round, row, col); });
    }
    return is_right;
  }

 private:
  // Small whole numbers, whose sums are exact in any order.
  float value(int round, int64_t sender, int64_t row, int64_t col) const {
    return static_cast<float>(random_bits(2 * sender + round, row * sent_.cols + col) % 256);
  }

  float expected(int round, int64_t row, int64_t col) const {
    if (kind_ == Kind::all_to_all) return value(round, row, place_, col);
    if (kind_ != Kind::reduce_scatter) return value(round, row, row, col);
    if (row != place_) return value(round, place_, row, col);
    float sum = 0;
    for (int64_t sender = 0; sender < sent_.rows; ++sender) sum += value(round, sender, row, col);
    return sum;
  }

  template <typename At>
  std::vector<float> matrix(At at) const {
    std::vector<float> values(sent_.rows * sent_.cols);
    for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = at(i / sent_.cols, i % sent_.cols);
    return values;
  }

  void enqueue() {
    const int64_t row_bytes = sent_.cols * size_of(DType::f32);
    order_.transfer_after_compute();
    if (kind_ == Kind::all_gather) {
      collectives_.all_gather({{sent_.row<std::byte>(place_), received_.data, row_bytes}});
    } else if (kind_ == Kind::reduce_scatter) {
      collectives_.reduce_scatter({{sent_.row<float>(), received_.row<float>(place_), sent_.cols}});
    } else {
      collectives_.exchange(kind_ == Kind::all_to_all
                                ? Exchange{sent_.data, row_bytes, received_.data, row_bytes}
                                : Exchange{received_.row<std::byte>(place_), 0, received_.data, row_bytes});
      collectives_.end_exchanges();
    }
    order_.compute_after_transfer();
  }

  Device& device_;
  Collectives& collectives_;
  Kind kind_;
  int place_;
  Buffer buffer_;
  Tensor sent_;
  Tensor received_;
  StreamOrder order_;
};

}  // namespace

std::vector<CollectiveCheck> check_collectives(World& world, Device& device, Collectives& collectives, int place,
                                               int ranks) {
  using enum Trial::Kind;
  // The libraries choose a protocol by the size of the message.
  const int64_t sizes[] = {7, (int64_t{1} << 20) / ranks + 1};
  std::vector<CollectiveCheck> checks;
  for (const bool in_graph : {false, true}) {
    if (in_graph && !device.supports_graphs()) continue;
    for (const auto& [name, kind] : {std::pair{"all-gather", all_gather},
                                     {"reduce-scatter", reduce_scatter},
                                     {"all-to-all", all_to_all},
                                     {"exchange of activations", gathering_exchange}}) {
      bool is_right = true;
      for (const int64_t cols : sizes)
        is_right &= Trial(device, collectives, kind, place, ranks, cols).passes(in_graph);
      CollectiveCheck& check =
          checks.emplace_back(CollectiveCheck{std::string(name) + (in_graph ? " in a graph" : "")});
      const std::vector<int> results = world.all_gather(is_right ? 1 : 0);
      for (int rank = 0; rank < std::ssize(results); ++rank) {
        if (results[rank] == 0) check.wrong_ranks.push_back(rank);
      }
    }
  }
  return checks;
}

}  // namespace partita
