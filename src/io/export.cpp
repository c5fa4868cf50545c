#include "io/export.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/error.h"
#include "io/checkpoint.h"
#include "io/companion_files.h"
#include "io/files.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kBandValues = int64_t{1} << 20;

struct Exported {
  std::string name;
  std::string source;  // its name in the checkpoint
  const SavedTensor* tensor;
  int64_t bytes;
};

struct WeightFile {
  std::string name;
  std::vector<Exported> tensors;
};

std::vector<WeightFile> deal_tensors(const Manifest& manifest, DType dtype, int64_t largest_file) {
  std::map<std::string, std::string> sources = manifest.copies;
  for (const auto& entry : manifest.tensors) sources[entry.first] = entry.first;
  std::vector<WeightFile> files;
  int64_t room = 0;
  for (const auto& [name, source] : sources) {
    const SavedTensor& tensor = manifest.tensors.at(source);
    const int64_t bytes = tensor.rows * tensor.cols * size_of(dtype);
    if (bytes > room) {
      files.push_back({Checkpoint::kSingleFile});
      room = largest_file;
    }
    files.back().tensors.push_back({name, source, &tensor, bytes});
    room -= bytes;
  }
  return files;
}

// The names differ from those in the folder's index, so that no moment finds that index over a mix of old and new.
void number_files(std::vector<WeightFile>& files, const fs::path& folder) {
  const fs::path index = folder / Checkpoint::kIndexFile;
  const std::string usual_end = fmt::format("-of-{:05}.safetensors", files.size());
  const bool is_taken = fs::exists(index) && read_file(index).find(usual_end) != std::string::npos;
  for (size_t i = 0; i < files.size(); ++i) {
    files[i].name = fmt::format("model-{:05}-of-{:05}{}.safetensors", i + 1, files.size(), is_taken ? "-b" : "");
  }
}

bool is_numbered_file(std::string name) {
  std::ranges::replace_if(
      name, [](char letter) { return letter >= '0' && letter <= '9'; }, '0');
  return name == "model-00000-of-00000.safetensors" || name == "model-00000-of-00000-b.safetensors";
}

std::string index_of(const std::vector<WeightFile>& files) {
  Json places = Json::object();
  int64_t total = 0;
  for (const WeightFile& file : files) {
    for (const Exported& exported : file.tensors) {
      places[exported.name] = file.name;
      total += exported.bytes;
    }
  }
  return Json{{"metadata", {{"total_size", total}}}, {"weight_map", places}}.dump(2) + "\n";
}

void check_fits_fp16(const std::vector<float>& values, const std::string& name) {
  constexpr float kOverflow = 65520;
  const auto found = std::ranges::find_if(values, [](float value) { return std::abs(value) >= kOverflow; });
  if (found != values.end()) {
    throw InputError("{} holds {}, which is too large for fp16; export in bf16 or fp32", name, *found);
  }
}

void write_tensor(const WeightReader& weights, const Exported& exported, DType dtype, const OutputFile& file,
                  int64_t offset) {
  const auto& [shape, rows, cols, transposed] = *exported.tensor;
  const Piece whole{exported.source, shape, 0, rows, transposed};
  const int64_t element = size_of(dtype);
  const int64_t band_rows = std::max<int64_t>(1, kBandValues / cols);
  std::vector<float> band;
  std::vector<float> column;
  std::vector<std::byte> converted;
  const auto put = [&](const std::vector<float>& values, int64_t first) {
    converted.resize(values.size() * element);
    convert(values.data(), DType::f32, converted.data(), dtype, std::ssize(values));
    file.write(offset + first * element, converted.data(), std::ssize(converted));
  };
  for (int64_t first = 0; first < rows; first += band_rows) {
    const int64_t count = std::min(band_rows, rows - first);
    band.resize(count * cols);
    weights.read_rows(whole, first, Tensor::dense(band.data(), DType::f32, count, cols));
    if (dtype == DType::f16) check_fits_fp16(band, exported.name);
    if (!transposed) {
      put(band, first * cols);
      continue;
    }
    column.resize(count);
    for (int64_t col = 0; col < cols; ++col) {
      for (int64_t row = 0; row < count; ++row) column[row] = band[row * cols + col];
      put(column, col * rows + first);
    }
  }
}

void write_weights(const WeightReader& weights, const WeightFile& plan, DType dtype, const fs::path& folder) {
  std::vector<std::pair<std::string, std::vector<int64_t>>> shapes;
  shapes.reserve(plan.tensors.size());
  for (const Exported& exported : plan.tensors) shapes.emplace_back(exported.name, exported.tensor->shape);
  const std::string header = safetensors_header(shapes, dtype);
  const OutputFile file(folder / plan.name);
  file.write(0, header.data(), std::ssize(header));
  int64_t offset = std::ssize(header);
  for (const Exported& exported : plan.tensors) {
    write_tensor(weights, exported, dtype, file, offset);
    offset += exported.bytes;
  }
  file.sync();
}

// Readers prefer the single file to the index, so one rename or one removal turns the old weights into the new.
void publish(const std::vector<WeightFile>& files, const fs::path& staging, const fs::path& folder) {
  std::set<std::string> names;
  for (const WeightFile& file : files) {
    fs::rename(staging / file.name, folder / file.name);
    names.insert(file.name);
  }
  sync_folder(folder);
  if (files.size() > 1) {
    fs::rename(staging / Checkpoint::kIndexFile, folder / Checkpoint::kIndexFile);
    sync_folder(folder);
  }
  fs::remove(folder / (files.size() > 1 ? Checkpoint::kSingleFile : Checkpoint::kIndexFile));
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (is_numbered_file(name) && !names.contains(name)) fs::remove(entry);
  }
  fs::remove(staging);
  sync_folder(folder);
}

}  // namespace

void check_export_folder(const fs::path& folder) {
  if (ShardedCheckpoint::exists_in(folder)) {
    throw InputError("{} is a sharded checkpoint, and is not overwritten; write to another folder", folder.string());
  }
}

void export_model(const ShardedCheckpoint& checkpoint, const fs::path& folder, DType dtype, int64_t largest_file) {
  check_export_folder(folder);
  const WeightReader& weights = checkpoint.reader(StatePart::weights);
  CompanionFiles companions(checkpoint.folder(), checkpoint.folder());
  companions.set_dtype(dtype);
  std::vector<WeightFile> files = deal_tensors(checkpoint.manifest(), dtype, largest_file);
  if (files.size() > 1) number_files(files, folder);

  const fs::path staging = folder / "partial-export";
  fs::remove_all(staging);
  fs::create_directories(staging);
  try {
    for (const WeightFile& file : files) write_weights(weights, file, dtype, staging);
    if (files.size() > 1) write_file_atomically(staging / Checkpoint::kIndexFile, index_of(files));
    companions.write(folder);
  } catch (...) {
    std::error_code ignored;
    fs::remove_all(staging, ignored);
    throw;
  }
  publish(files, staging, folder);
}

}  // namespace partita
