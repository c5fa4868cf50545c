#include "runtime/training/saved_state.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <new>

#include "io/checkpoint/block_file.h"
#include "partition/row_loader.h"

namespace partita {
namespace {

constexpr int64_t kValuesAtOnce = int64_t{1} << 20;  // a whole number of pages
constexpr int64_t kValueBytes = sizeof(float);

// Leaves `host` as it is for the moments of a parameter that does not train.
void read_run(const SavedState& state, StatePart part, const RowRun& run, float* host) {
  if (run.rows > 0 && (state.table.parameters[run.id].trains || part == StatePart::weights))
    state.read(part, run, host);
}

}  // namespace

SavedState state_of(TrainStep& step) {
  const auto read = [&step](StatePart part, const RowRun& run, float* host) { step.optimizer().read(part, run, host); };
  return {step.layout().table, step.layout().dtype, step.optimizer().saved_runs(), read};
}

SavedState unchanged_state(const ModelWeights& weights, DType dtype, bool is_root) {
  const ParameterTable& table = weights.model->parameters();
  const auto read = [&](StatePart /*weights*/, const RowRun& run, float* host) {
    const Parameter& parameter = table.parameters[run.id];
    RowLoader loader(*weights.reader);
    loader.read(parameter, {run.first_row, run.rows}, DType::f32, [&](int64_t done, const Tensor& rows) {
      std::memcpy(host + done * parameter.cols, rows.data, rows.bytes());
    });
    loader.finish();
  };
  SavedState state{table, dtype, {}, read};
  for (ParameterId id = 0; is_root && id < std::ssize(table.parameters); ++id) {
    if (!table.parameters[id].is_frozen) state.runs.push_back({id, 0, table.parameters[id].rows});
  }
  return state;
}

void add_carried(SavedState& state, const ModelWeights& weights, bool is_root) {
  if (weights.model->spec().adapter) return;
  const auto first = static_cast<ParameterId>(state.table.parameters.size());
  for (const Parameter& parameter : weights.carried) {
    if (is_root) state.runs.push_back({static_cast<ParameterId>(state.table.parameters.size()), 0, parameter.rows});
    state.table.parameters.push_back(parameter);
  }
  state.read = [&weights, first, read = state.read](StatePart part, const RowRun& run, float* host) {
    if (run.id < first) return read(part, run, host);
    const Parameter& parameter = weights.carried[run.id - first];
    weights.reader->read_rows(parameter.pieces.front(), run.first_row,
                              Tensor::dense(host, DType::f32, run.rows, parameter.cols));
  };
}

int64_t SavedState::bytes_of_a_part() const {
  int64_t values = 0;
  for (const RowRun& run : runs) values += run.rows * table.parameters[run.id].cols;
  return values * kValueBytes;
}

std::string write_live(const SavedState& state, StatePart part, const std::filesystem::path& path) {
  BlockFileWriter file(path);
  std::vector<float> band;
  for (const RowRun& run : state.runs) {
    const int64_t cols = state.table.parameters[run.id].cols;
    const int64_t band_rows = std::max<int64_t>(1, kValuesAtOnce / cols);
    for (int64_t done = 0; done < run.rows; done += band_rows) {
      const RowRun rows{run.id, run.first_row + done, std::min(band_rows, run.rows - done)};
      band.assign(rows.rows * cols, 0);
      read_run(state, part, rows, band.data());
      file.append(band.data(), std::ssize(band) * kValueBytes);
    }
  }
  return file.finish();
}

void Snapshot::Unmap::operator()(float* values) const { munmap(values, bytes); }

Snapshot::Snapshot(const SavedState& state, StatePart part) : size_(state.bytes_of_a_part() / kValueBytes) {
  if (size_ == 0) return;
  // malloc would keep freed memory resident. A fresh mapping holds zeros.
  const size_t bytes = size_ * kValueBytes;
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  values_ = {static_cast<float*>(memory), Unmap{bytes}};
  madvise(memory, bytes, MADV_HUGEPAGE);  // training waits for the page faults

  float* next = values_.get();
  for (const RowRun& run : state.runs) {
    read_run(state, part, run, next);
    next += run.rows * state.table.parameters[run.id].cols;
  }
}

std::string Snapshot::write(const std::filesystem::path& path) && {
  const auto values = std::move(values_);
  BlockFileWriter file(path);
  for (int64_t done = 0; done < size_; done += kValuesAtOnce) {
    const int64_t bytes = std::min(kValuesAtOnce, size_ - done) * kValueBytes;
    file.append(values.get() + done, bytes);
    madvise(values.get() + done, bytes, MADV_DONTNEED);
  }
  return file.finish();
}

}  // namespace partita
