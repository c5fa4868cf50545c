#include "io/checkpoint.h"

#include <algorithm>
#include <climits>

#include "core/error.h"
#include "io/grown_rows.h"
#include "io/settings.h"

namespace partita {

namespace fs = std::filesystem;

namespace {

// A link to a file that was never downloaded counts, so that it is named.
bool is_there(const fs::path& path) { return fs::exists(fs::symlink_status(path)); }

}  // namespace

bool Checkpoint::exists_in(const fs::path& folder) {
  return fs::exists(folder / kSingleFile) || fs::exists(folder / kIndexFile);
}

Checkpoint::Checkpoint(fs::path folder) : folder_(std::move(folder)) {
  const fs::path single = folder_ / kSingleFile;
  const fs::path index = folder_ / kIndexFile;
  if (is_there(single)) {
    open(single);
  } else if (is_there(index)) {
    open_index(index);
  } else {
    throw InputError("{} has no weights: neither {}, {} nor pytorch_model.bin", folder_.string(), kSingleFile,
                     kIndexFile);
  }
}

const SafetensorsFile& Checkpoint::open(const fs::path& path) {
  if (!fs::exists(path))
    throw InputError("{} is missing, so the model is incomplete; download it again", path.string());
  const SafetensorsFile& file = files_.emplace_back(path);
  for (const auto& entry : file.entries()) files_by_tensor_.emplace(entry.first, &file);
  return file;
}

void Checkpoint::open_index(const fs::path& index) {
  const Settings weight_map = Settings(read_json_object(index), index.string()).section("weight_map");
  std::map<std::string, const SafetensorsFile*> opened;
  for (const auto& item : weight_map.values().items()) {
    const std::string name = item.value().is_string() ? item.value().get<std::string>() : "";
    const auto is_odd = [](unsigned char letter) { return letter == '/' || letter < ' '; };
    if (name.empty() || name.size() > NAME_MAX || name == "." || name == ".." || std::ranges::any_of(name, is_odd)) {
      weight_map.refuse(item.key(), "it must name a file in the model's folder");
    }
    const SafetensorsFile*& file = opened[name];
    if (file == nullptr) file = &open(folder_ / name);
    // Where several files hold a tensor, the index decides.
    if (file->entries().contains(item.key())) files_by_tensor_[item.key()] = file;
  }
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

void Checkpoint::read_rows(const Piece& piece, int64_t first_row, const Tensor& host) const {
  if (piece.transposed) return read_columns(piece, first_row, host);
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

void Checkpoint::read_columns(const Piece& piece, int64_t first_column, const Tensor& host) const {
  constexpr int64_t kAtOnce = 32;  // columns of `host`, so that whole cache lines of it are written
  const auto read_as = [&]<typename Bits>(Bits) {
    std::vector<Bits> runs(kAtOnce * host.rows);
    for (int64_t first = 0; first < host.cols; first += kAtOnce) {
      const int64_t count = std::min(kAtOnce, host.cols - first);
      for (int64_t i = 0; i < count; ++i) {
        read(piece.name, (first + i) * piece.stored_shape.back() + first_column, host.rows, &runs[i * host.rows],
             host.dtype);
      }
      for (int64_t row = 0; row < host.rows; ++row) {
        for (int64_t i = 0; i < count; ++i) host.row<Bits>(row)[first + i] = runs[i * host.rows + row];
      }
    }
  };
  host.dtype == DType::f32 ? read_as(float()) : read_as(uint16_t());
}

}  // namespace partita
