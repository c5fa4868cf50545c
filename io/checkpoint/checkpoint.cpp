#include "io/checkpoint/checkpoint.h"

#include <algorithm>
#include <climits>

#include "core/error.h"
#include "io/checkpoint/adapter_files.h"
#include "io/checkpoint/grown_rows.h"
#include "io/checkpoint/mxfp4.h"
#include "io/settings.h"

namespace partita {

namespace fs = std::filesystem;

namespace {

// A link to a file that was never downloaded counts, so that it is named.
bool is_there(const fs::path& path) { return fs::exists(fs::symlink_status(path)); }

// The file that `key` names, which must lie in the model's folder or below it.
fs::path inner_path(const Settings& place, const std::string& key) {
  const Json& value = place.values().at(key);
  fs::path path = value.is_string() ? value.get<std::string>() : "";
  const auto is_odd = [](const fs::path& part) {
    const std::string& name = part.native();
    return name.empty() || name.size() > NAME_MAX || name == "." || name == ".." ||
           std::ranges::any_of(name, [](unsigned char letter) { return letter < ' '; });
  };
  if (path.empty() || path.is_absolute() || std::any_of(path.begin(), path.end(), is_odd)) {
    place.refuse(key, "it must name a file in the model's folder");
  }
  return path;
}

bool ends_with_any(const std::string& name, std::string_view endings) {
  return std::ranges::any_of(split_words(endings), [&](std::string_view ending) { return name.ends_with(ending); });
}

// Masks, tables and marks that old releases of transformers saved, and one tensor of T5's that none ever read.
constexpr std::string_view kLeftovers = R"(
  .attn.bias .attn.masked_bias .attn.embed_positions .inv_freq .cos_cached .sin_cached position_ids coder.version
  .attention.bias .attention.masked_bias .embed_positions.weights ._float_tensor ._extra_state
  .EncDecAttention.relative_attention_bias.weight)";
// The names of a tied embedding that the model may do without.
constexpr std::string_view kTiedNames = "lm_head.weight shared.weight";

}  // namespace

std::optional<fs::path> Checkpoint::named_by_config(const fs::path& folder) {
  const fs::path path = folder / "config.json";
  const Settings config = fs::exists(path) ? Settings(read_json_object(path), path.string()) : Settings();
  if (!config.has("transformers_weights")) return std::nullopt;
  return folder / inner_path(config, "transformers_weights");
}

bool Checkpoint::exists_in(const fs::path& folder) {
  return fs::exists(folder / kSingleFile) || fs::exists(folder / kIndexFile);
}

Checkpoint::Checkpoint(fs::path folder, Kind kind) : folder_(std::move(folder)), kind_(kind) {
  if (kind == Kind::adapter) {
    if (!is_there(folder_ / kAdapterWeights) && is_there(folder_ / kAdapterPickle)) {
      throw InputError("{} is a pickle; load it with PEFT and save it again, which writes {}",
                       (folder_ / kAdapterPickle).string(), kAdapterWeights);
    }
    open(folder_ / kAdapterWeights);
    return;
  }
  const fs::path single = folder_ / kSingleFile;
  const fs::path index = folder_ / kIndexFile;
  const std::optional<fs::path> named = named_by_config(folder_);
  if (named && named->extension() == ".json") {
    open_index(*named);
  } else if (named || is_there(single)) {
    open(named.value_or(single));
  } else if (is_there(index)) {
    open_index(index);
  } else {
    throw InputError("{} has no weights: neither {}, {} nor pytorch_model.bin", folder_.string(), kSingleFile,
                     kIndexFile);
  }
}

const char* Checkpoint::config_name() const { return kind_ == Kind::adapter ? kAdapterConfig : "config.json"; }

const SafetensorsFile& Checkpoint::open(const fs::path& path) {
  if (!fs::exists(path))
    throw InputError("{} is missing, so the model is incomplete; download it again", path.string());
  const SafetensorsFile& file = files_.emplace_back(path);
  for (const auto& entry : file.entries()) files_by_tensor_.emplace(entry.first, &file);
  return file;
}

void Checkpoint::open_index(const fs::path& index) {
  const Settings weight_map = Settings(read_json_object(index), index.string()).section("weight_map");
  std::map<fs::path, const SafetensorsFile*> opened;
  for (const auto& item : weight_map.values().items()) {
    const fs::path name = inner_path(weight_map, item.key());
    const SafetensorsFile*& file = opened[name];
    if (file == nullptr) file = &open(folder_ / name);
    // Where several files hold a tensor, the index decides.
    if (file->entries().contains(item.key())) files_by_tensor_[item.key()] = file;
  }
}

std::map<std::string, std::vector<int64_t>> Checkpoint::shapes() const {
  std::map<std::string, std::vector<int64_t>> all;
  for (const auto& entry : files_by_tensor_) all[entry.first] = entry_of(entry.first).shape;
  return all;
}

void Checkpoint::check_against(const ParameterTable& table) const {
  std::set<std::string> used;
  for (const Parameter& parameter : table.parameters) {
    for (const Piece& piece : parameter.pieces) {
      const std::vector<int64_t>& shape = piece.stored_shape;
      if (is_packed(piece.name) && piece.transposed && shape.size() == 3 && shape[1] % mxfp4::kBlockValues == 0) {
        const int64_t blocks = shape[1] / mxfp4::kBlockValues;
        check_tensor(piece.name + "_blocks", {shape[0], shape[2], blocks, mxfp4::kBlockBytes}, "U8", used);
        check_tensor(piece.name + "_scales", {shape[0], shape[2], blocks}, "U8", used);
      } else {
        check_tensor(piece.name, shape, std::nullopt, used);
      }
    }
  }
  for (const auto& [name, shape] : shapes()) {
    if (table.carries(name) && !ends_with_any(name, kLeftovers)) check_tensor(name, shape, std::nullopt, used);
  }
  refuse_unused(used);
}

void Checkpoint::check_tensor(const std::string& name, const std::vector<int64_t>& shape,
                              std::optional<std::string_view> packed_type, std::set<std::string>& used) const {
  used.insert(name);
  if (!files_by_tensor_.contains(name)) {
    throw InputError("the weights in {} lack {}, which {} calls for", folder_.string(), name, config_name());
  }
  const std::string file = files_by_tensor_.at(name)->path().string();
  const SafetensorsFile::Entry& entry = entry_of(name);
  if (entry.shape != shape) {
    throw InputError("{}: {} has shape {}, but {} calls for {}", file, name, quote(entry.shape), config_name(),
                     quote(shape));
  }
  if (packed_type ? entry.dtype_name != *packed_type || entry.bytes != Piece{name, shape}.stored_size()
                  : !entry.dtype) {
    throw InputError("{}: {} is stored as {}; weights must be {}", file, name, entry.dtype_name,
                     packed_type.value_or("F32, F16 or BF16"));
  }
}

void Checkpoint::refuse_unused(const std::set<std::string>& used) const {
  for (const auto& entry : files_by_tensor_) {
    const std::string& name = entry.first;
    if (used.contains(name)) continue;
    const std::string file = entry.second->path().string();
    if (kind_ == Kind::adapter) {
      if (is_untrained_lora(name)) continue;
      throw InputError(
          "{} holds {}, which neither target_modules nor modules_to_save calls for; merge the adapter with PEFT", file,
          name);
    }
    if (ends_with_any(name, kLeftovers) || ends_with_any(name, kTiedNames)) continue;
    if (!name.ends_with("coder.embed_tokens.weight")) {
      throw InputError(
          "{} holds {}, which the language model of config.json has no place for; correct config.json, or save the "
          "model without that tensor",
          file, name);
    }
    // transformers unties an encoder's or decoder's embedding that differs from the shared one.
    if (std::ranges::none_of(used, [&](const std::string& other) { return hold_the_same(name, other); })) {
      throw InputError("{}: {} differs from the embedding that it is tied to, which is not supported", file, name);
    }
  }
}

bool Checkpoint::is_untrained_lora(const std::string& name) const {
  const std::string up = name.substr(0, name.rfind(".lora_")) + ".lora_B.weight";
  if (!ends_with_any(name, ".lora_A.weight .lora_B.weight") || !files_by_tensor_.contains(up) || !entry_of(up).dtype)
    return false;
  std::vector<float> values(Piece{up, entry_of(up).shape}.stored_size());
  read(up, 0, std::ssize(values), values.data(), DType::f32);
  return std::ranges::all_of(values, [](float value) { return value == 0; });
}

bool Checkpoint::hold_the_same(const std::string& one, const std::string& other) const {
  constexpr int64_t kAtOnce = 1 << 16;
  if (entry_of(one).shape != entry_of(other).shape || !entry_of(one).dtype) return false;
  const int64_t size = Piece{one, entry_of(one).shape}.stored_size();
  for (int64_t first = 0; first < size; first += kAtOnce) {
    const auto bits_of = [&](const std::string& name) {
      std::vector<uint32_t> bits(std::min(kAtOnce, size - first));
      read(name, first, std::ssize(bits), bits.data(), DType::f32);
      return bits;
    };
    if (bits_of(one) != bits_of(other)) return false;
  }
  return true;
}

void Checkpoint::read_rows(const Piece& piece, int64_t first_row, const Tensor& host) const {
  if (is_packed(piece.name)) return read_packed(piece.name, first_row * host.cols, host);
  if (piece.transposed) {
    const int64_t each = piece.stored_shape.back();
    for (int64_t done = 0, count = 0; done < host.rows; done += count) {
      const int64_t row = first_row + done;
      count = std::min(host.rows - done, each - row % each);
      read_columns(piece, row / each * each * host.cols, row % each, host.slice_rows(done, count));
    }
    return;
  }
  read_grown_rows(piece.stored_size() / host.cols, first_row, host, [&](int64_t first, const Tensor& rows) {
    read(piece.name, first * rows.cols, rows.rows * rows.cols, rows.data, rows.dtype);
  });
}

void Checkpoint::read(const std::string& name, int64_t first, int64_t count, void* target, DType dtype) const {
  const SafetensorsFile& file = *files_by_tensor_.at(name);
  const SafetensorsFile::Entry& entry = file.entries().at(name);
  const DType stored = entry.dtype.value();
  const int64_t offset = entry.offset + first * size_of(stored);
  if (stored == dtype) return file.read(offset, target, count * size_of(dtype));
  std::vector<std::byte> bytes(count * size_of(stored));
  file.read(offset, bytes.data(), std::ssize(bytes));
  convert(bytes.data(), stored, target, dtype, count);
}

void Checkpoint::read_packed(const std::string& name, int64_t first, const Tensor& host) const {
  const int64_t count = host.rows * host.cols;
  const int64_t first_block = first / mxfp4::kBlockValues;
  const int64_t blocks = ceil_div(first + count, mxfp4::kBlockValues) - first_block;
  const auto bytes_of = [&](const std::string& part, int64_t each) {
    std::vector<uint8_t> bytes(blocks * each);
    files_by_tensor_.at(part)->read(entry_of(part).offset + first_block * each, bytes.data(), std::ssize(bytes));
    return bytes;
  };
  std::vector<float> values(blocks * mxfp4::kBlockValues);
  mxfp4::widen(bytes_of(name + "_blocks", mxfp4::kBlockBytes).data(), bytes_of(name + "_scales", 1).data(), blocks,
               values.data());
  convert(&values[first % mxfp4::kBlockValues], DType::f32, host.data, host.dtype, count);
}

void Checkpoint::read_columns(const Piece& piece, int64_t start, int64_t first_column, const Tensor& host) const {
  constexpr int64_t kAtOnce = 32;  // columns of `host`, so that whole cache lines of it are written
  const auto read_as = [&]<typename Bits>(Bits) {
    std::vector<Bits> runs(kAtOnce * host.rows);
    for (int64_t first = 0; first < host.cols; first += kAtOnce) {
      const int64_t count = std::min(kAtOnce, host.cols - first);
      for (int64_t i = 0; i < count; ++i) {
        read(piece.name, start + (first + i) * piece.stored_shape.back() + first_column, host.rows,
             &runs[i * host.rows], host.dtype);
      }
      for (int64_t row = 0; row < host.rows; ++row) {
        for (int64_t i = 0; i < count; ++i) host.row<Bits>(row)[first + i] = runs[i * host.rows + row];
      }
    }
  };
  host.dtype == DType::f32 ? read_as(float()) : read_as(uint16_t());
}

}  // namespace partita
