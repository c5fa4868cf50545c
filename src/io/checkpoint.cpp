#include "io/checkpoint.h"

#include <set>

#include "core/error.h"
#include "io/settings.h"

namespace partita {

namespace fs = std::filesystem;

Checkpoint::Checkpoint(fs::path folder) : folder_(std::move(folder)) {
  const fs::path single = folder_ / "model.safetensors";
  const fs::path index = folder_ / "model.safetensors.index.json";
  if (fs::exists(single)) {
    open(single);
  } else if (fs::exists(index)) {
    const Settings weight_map = Settings(read_json_object(index), index.string()).section("weight_map");
    std::set<fs::path> names;
    for (const auto& item : weight_map.values().items()) {
      const fs::path name = weight_map.require<std::string>(item.key());
      if (name.has_parent_path()) weight_map.refuse(item.key(), "it must name a file in the model's folder");
      names.insert(name);
    }
    for (const fs::path& name : names) open(folder_ / name);
  } else {
    throw InputError(
        "{} has no model.safetensors or model.safetensors.index.json; if its weights are in pytorch_model.bin, "
        "load them with transformers and call save_pretrained",
        folder_.string());
  }
}

void Checkpoint::open(const fs::path& path) {
  const SafetensorsFile& file = files_.emplace_back(path);
  for (const auto& entry : file.entries()) files_by_tensor_[entry.first] = &file;
}

void Checkpoint::check_against(const ParameterTable& table) const {
  for (const Parameter& parameter : table.parameters) {
    for (const Piece& piece : parameter.pieces) {
      if (!has(piece.name)) {
        throw InputError("the weights in {} lack {}, which config.json calls for", folder_.string(), piece.name);
      }
      const SafetensorsFile& file = *files_by_tensor_.at(piece.name);
      const SafetensorsFile::Entry& entry = file.entries().at(piece.name);
      if (entry.shape != piece.stored_shape) {
        throw InputError("{}: {} has shape {}, but config.json calls for {}", file.path().string(), piece.name,
                         quote(entry.shape), quote(piece.stored_shape));
      }
      if (!entry.dtype) {
        throw InputError("{}: {} is stored as {}; weights must be F32, F16 or BF16", file.path().string(), piece.name,
                         entry.dtype_name);
      }
    }
  }
}

void Checkpoint::read_rows(const std::string& name, int64_t first_row, const Tensor& host) const {
  const SafetensorsFile& file = *files_by_tensor_.at(name);
  const SafetensorsFile::Entry& entry = file.entries().at(name);
  const DType stored = entry.dtype.value();
  const int64_t count = host.rows * host.cols;
  const int64_t offset = entry.offset + first_row * host.cols * size_of(stored);
  if (stored == host.dtype) {
    file.read(offset, host.data, host.bytes());
    return;
  }
  std::vector<std::byte> bytes(count * size_of(stored));
  file.read(offset, bytes.data(), static_cast<int64_t>(bytes.size()));
  convert(bytes.data(), stored, host.data, host.dtype, count);
}

}  // namespace partita
