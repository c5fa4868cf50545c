#include "tests/runtime/report/saving.h"

#include <unistd.h>

#include <algorithm>
#include <barrier>
#include <thread>

#include "io/checkpoint/checkpoint.h"
#include "io/files.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

class ThreadWorld final : public World {
 public:
  ThreadWorld(int rank, std::vector<std::string>& values, std::barrier<>& meeting)
      : rank_(rank), values_(values), meeting_(meeting) {}

  Placement placement() const override { return {rank_, static_cast<int>(values_.size())}; }
  std::vector<std::string> all_gather_bytes(const std::string& value) override {
    values_[rank_] = value;
    meeting_.arrive_and_wait();
    std::vector<std::string> all = values_;
    meeting_.arrive_and_wait();
    return all;
  }
  int64_t maximum(int64_t value) override { return std::ranges::max(all_gather(value)); }
  [[noreturn]] void abort(const std::string& message) override { throw Error("{}", message); }

 private:
  int rank_;
  std::vector<std::string>& values_;
  std::barrier<>& meeting_;
};

// The piece that holds a parameter's row, and that row's number in the piece's tensor.
std::pair<const Piece*, int64_t> locate(const Parameter& parameter, int64_t row) {
  const Piece* piece = parameter.pieces.data();
  for (; row >= piece->rows; ++piece) row -= piece->rows;
  return {piece, piece->first_row + row};
}

}  // namespace

Names names_in(const fs::path& folder) {
  Names names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) names.insert(entry.path().filename());
  names.erase(JobRecord::kFileName);
  return names;
}

void on_ranks(int ranks, const std::function<void(World&)>& body) {
  std::vector<std::string> values(ranks);
  std::barrier<> meeting(ranks);
  std::vector<std::jthread> threads(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads[rank] = std::jthread([&, rank] {
      ThreadWorld world(rank, values, meeting);
      body(world);
    });
  }
}

ParameterTable sample_table(int64_t cut, int64_t vocabulary, int64_t stored) {
  ParameterTable table{.unit_names = {"all"}};
  const auto fused = [](int64_t first, int64_t rows) { return Piece{"fused", {14, 5}, first, rows}; };
  table.parameters = {
      {{fused(0, 4), fused(7, 4), fused(4, 3), fused(11, 3), {"beside", {3, 5}, 0, 3}}, 17, 5, 0},
      {{{"transposed", {6, 11}, 0, 11, true}}, 11, 6, 0},
      {{{"one_row", {1, 9}, 0, 1}}, 1, 9, 0},
      {{{"norm", {7}, 0, 7}}, 7, 1},
      {{{"bias", {1, stored}, 0, vocabulary}}, vocabulary, 1},
  };
  for (int64_t first = 0; first < vocabulary; first += cut) {
    const int64_t rows = std::min(cut, vocabulary - first);
    table.parameters.push_back({{{"embedding", {stored, 211}, first, rows}}, rows, 211, 0});
  }
  return table;
}

float sample_value(int64_t step, StatePart part, const std::string& tensor, int64_t row, int64_t col) {
  const int64_t place = row * 211 + col + 1009 * (step + 7 * static_cast<int64_t>(part) + 31 * int64_t{tensor.front()});
  return static_cast<float>(place) / 1024;
}

SavedState sample_state(const ParameterTable& table, const Placement& placement, const int64_t& step) {
  SavedState state{table, DType::bf16};
  for (ParameterId id = 0; id < std::ssize(table.parameters); ++id) {
    const Parameter& parameter = table.parameters[id];
    const int64_t each = parameter.unit ? ceil_div(parameter.rows, placement.size) : parameter.rows;
    const int64_t first = std::min(parameter.rows, placement.rank * each);
    state.runs.push_back({id, first, std::min(each, parameter.rows - first)});
  }
  state.read = [&table, &step](StatePart part, const RowRun& run, float* host) {
    const Parameter& parameter = table.parameters[run.id];
    for (int64_t i = 0; i < run.rows; ++i) {
      const auto [piece, row] = locate(parameter, run.first_row + i);
      for (int64_t col = 0; col < parameter.cols; ++col) *host++ = sample_value(step, part, piece->name, row, col);
    }
  };
  state.spare_bytes = [] { return int64_t{1} << 40; };
  return state;
}

void expect_sample(const ShardedCheckpoint& checkpoint, const ParameterTable& table, int64_t step, int ranks) {
  checkpoint.check_against(table);
  for (const StatePart part : kStateParts) {
    for (int rank = 0; rank < ranks; ++rank) {
      const SavedState state = sample_state(table, {rank, ranks}, step);
      for (const RowRun& run : state.runs) {
        const Parameter& parameter = table.parameters[run.id];
        std::vector<float> expected(run.rows * parameter.cols);
        state.read(part, run, expected.data());
        std::vector<float> found(expected.size());
        const Tensor host = Tensor::dense(found.data(), DType::f32, run.rows, parameter.cols);
        for (int64_t done = 0; done < run.rows;) {
          const auto [piece, row] = locate(parameter, run.first_row + done);
          const int64_t count = std::min(run.rows - done, piece->first_row + piece->rows - row);
          checkpoint.reader(part).read_rows(*piece, row, host.slice_rows(done, count));
          done += count;
        }
        ASSERT_EQ(found, expected) << "parameter " << run.id << " on rank " << rank;
      }
    }
  }
}

bool holds_sample(const fs::path& folder, const ParameterTable& table, int64_t step, DType dtype) {
  const Checkpoint weights(folder);
  for (const Parameter& parameter : table.parameters) {
    for (const Piece& piece : parameter.pieces) {
      std::vector<float> found(piece.rows * parameter.cols);
      weights.read_rows(piece, piece.first_row, Tensor::dense(found.data(), DType::f32, piece.rows, parameter.cols));
      for (int64_t i = 0; i < std::ssize(found); ++i) {
        const float value = sample_value(step, StatePart::weights, piece.name, piece.first_row + i / parameter.cols,
                                         i % parameter.cols);
        if (found[i] != (dtype == DType::bf16 ? from_bf16(to_bf16(value)) : value)) return false;
      }
    }
  }
  return true;
}

Saving::Saving()
    : root(fs::temp_directory_path() / fmt::format("partita-saving-{}", getpid())),
      model(root / "model"),
      output(root / "output") {
  fs::create_directories(model);
  write_file_atomically(model / "config.json", R"({"model_type": "gpt2", "vocab_size": 301})");
}

Saving::~Saving() { fs::remove_all(root); }

OutputFolder Saving::begin(World& world, std::optional<int64_t> from) const {
  const auto latest = from ? CheckpointFolders(output).folder_of(*from) : latest_checkpoint_in(output);
  OutputFolder folder(world, output, {.command = "train", .overwrites = overwrites});
  if (latest && !overwrites) {
    const ShardedCheckpoint checkpoint(*latest);
    folder.begin_training(Resumption{checkpoint});
  } else {
    folder.begin_training(std::nullopt);
  }
  return folder;
}

CheckpointSaver Saving::saver_of(World& world, OutputFolder& folder, const int64_t& step,
                                 std::optional<int64_t> total_limit) const {
  return {world, folder, {model, model, 304}, sample_state(table, world.placement(), step), total_limit};
}

void Saving::save(const std::vector<int64_t>& steps, int ranks, std::optional<int64_t> total_limit,
                  std::optional<int64_t> best, std::optional<int64_t> from) const {
  on_ranks(ranks, [&](World& world) {
    int64_t now = 0;
    OutputFolder folder = begin(world, from);
    CheckpointSaver saver = saver_of(world, folder, now, total_limit);
    for (const int64_t step : steps) {
      now = step;
      saver.save(step, {{"step", step}, {"history", folder.history().up_to(step)}}, /*weights_only=*/false, best);
    }
    saver.finish();
  });
}

}  // namespace partita
