#pragma once

#include <vector>

#include "core/arena.h"
#include "model/buffer_needs.h"
#include "model/limits.h"
#include "model/spec.h"

namespace partita {

// The attention layers' keys and values, in slots that any sequence may take. Tables give the slot of each position of
// each decode row, so rows share keys by naming the same slots, and no key ever moves. A slot holds either a token of
// the decoder or a token of a source, for every layer.
//
// Layers with a window have slots and a table of their own, if that takes less memory. Those slots need only hold the
// tokens that are in some row's window.
//
// Where sources are only scored or trained on, there are no tables, and source token i has slot i.
class KvCache {
 public:
  KvCache(Arena& arena, const ModelSpec& spec, const BufferNeeds& needs, DType dtype, const BatchLimits& capacity);

  // The slots themselves are laid out apart, since training takes turns with them.
  void take_slots(Arena& arena) {
    for (Tensor& layer : layers_) layer = arena.take(layer.dtype, layer.rows, layer.cols);
  }

  // T [slots, keys beside values]
  Tensor memory(int layer, const Heads& heads) const { return layers_[layer].slice_cols(0, 2 * heads.key_width()); }
  int layers() const { return static_cast<int>(layers_.size()); }
  // The window of the layers that have slots of their own, or 0 if none has.
  int window() const { return window_; }
  bool has_window_slots(int layer) const { return window_ > 0 && windows_[layer] > 0; }
  int64_t window_slots() const { return window_slots_; }

  // One that no table names, for the rows that pad a step.
  int32_t spare_slot() const { return spare_slot_; }
  int32_t spare_window_slot() const { return static_cast<int32_t>(window_slots_); }

  // int32 [decode rows, positions]
  Tensor table;
  Tensor window_table;
  Tensor source_table;  // only with an encoder; the beams of a search use that of the first
  // T [slots, embedding width], or empty: the LM head's input for each token.
  Tensor features;

 private:
  std::vector<Tensor> layers_;
  int32_t spare_slot_;
  std::vector<int> windows_;
  int window_;
  int64_t window_slots_;
};

}  // namespace partita
