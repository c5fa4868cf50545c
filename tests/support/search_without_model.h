#pragma once

#include <numeric>

#include "runtime/generation/search.h"

namespace partita {

// The searches of some examples, whose logits the caller writes. Example e has the rows from e * rules.width.
class SearchWithoutModel {
 public:
  SearchWithoutModel(Device& device, Kernels& kernels, const Model& model, const GenerationSettings& settings,
                     const BatchLimits& capacity, const std::vector<Example>& examples)
      : kernels_(kernels),
        buffers_(device, model, DType::f32, capacity),
        search_(device, settings, model, *buffers_, capacity),
        transfers_(device, kernels),
        samples_(settings.rules.width / settings.rules.rows_of_a_search()),
        places_(examples.size() * samples_) {
    std::iota(places_.begin(), places_.end(), 0);
    for (const int32_t place : places_) search_.start(transfers_, place, examples[place / samples_], place % samples_);
    choose(places_);
  }

  const SearchOp& op() const { return search_.op(); }
  const std::vector<int32_t>& places() const { return places_; }

  void choose(const std::vector<int32_t>& places) {
    search_.choose(transfers_, places);
    finish_transfers();
  }
  void step() { search_.step(kernels_); }

  Search::Progress progress_of(int32_t place) {
    const Search::Progress& progress = search_.read_progress(transfers_, place);
    finish_transfers();
    return progress;
  }

  // By example, once all have stopped.
  std::vector<std::vector<Generated>> results() {
    std::vector<std::vector<Generated>> all(places_.size() / samples_);
    for (const int32_t place : places_) {
      const Search::Fetched fetched = search_.fetch(transfers_, place, progress_of(place));
      finish_transfers();
      for (const Generated& sequence : search_.results_of(fetched)) all[place / samples_].push_back(sequence);
    }
    return all;
  }

 private:
  void finish_transfers() {
    transfers_.send();
    transfers_.wait();
  }

  Kernels& kernels_;
  Allocated<PassBuffers> buffers_;
  Search search_;
  Transfers transfers_;
  int samples_;
  std::vector<int32_t> places_;
};

}  // namespace partita
