#include "io/checkpoint/export.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/error.h"
#include "io/checkpoint/adapter_files.h"
#include "io/checkpoint/checkpoint.h"
#include "io/files.h"
#include "io/settings.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kBandValues = int64_t{1} << 20;

// An export is written into the first subfolder, which is renamed to the second once it is whole. That then holds the
// new files, and in `kStale` an empty file for each old one that has to go.
constexpr const char* kPartialExport = "partial-export";
constexpr const char* kWholeExport = "whole-export";
constexpr const char* kStale = "stale";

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

std::vector<WeightFile> deal_tensors(const ModelToExport& model, DType dtype, int64_t largest_file) {
  std::map<std::string, std::string> sources = model.copies;
  for (const auto& entry : model.tensors) sources[entry.first] = entry.first;
  std::vector<WeightFile> files;
  int64_t room = 0;
  for (const auto& [name, source] : sources) {
    const SavedTensor& tensor = model.tensors.at(source);
    const int64_t bytes = tensor.rows * tensor.cols * size_of(dtype);
    if (files.empty() || (bytes > room && !model.base)) {  // PEFT reads one file
      files.push_back({model.base ? kAdapterWeights : Checkpoint::kSingleFile});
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

// transformers would lay an adapter over a model's new weights.
bool is_weight_file(const std::string& name) {
  return is_numbered_file(name) || name == Checkpoint::kSingleFile || name == kAdapterWeights || name == kAdapterPickle;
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
  // Each matrix of a stack is transposed by itself.
  const int64_t each = transposed ? shape.back() : rows;
  for (int64_t first = 0, count = 0; first < rows; first += count) {
    count = std::min(band_rows, each - first % each);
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
      put(column, (first / each * cols + col) * each + first % each);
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

// The weights that `files` would not replace.
std::vector<fs::path> stale_weights(const std::vector<WeightFile>& files, const fs::path& folder) {
  const fs::path index = folder / Checkpoint::kIndexFile;
  const std::string indexed = fs::exists(index) ? read_file(index) : "";
  std::vector<fs::path> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    const bool is_indexed = name.ends_with(".safetensors") && indexed.find('"' + name + '"') != std::string::npos;
    const bool is_weights = is_indexed || is_weight_file(name) || (name == Checkpoint::kIndexFile && files.size() == 1);
    if (is_weights && std::ranges::count(files, name, &WeightFile::name) == 0) names.emplace_back(name);
  }
  return names;
}

// Relative to `folder`.
std::vector<fs::path> files_under(const fs::path& folder) {
  std::vector<fs::path> names;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder, ignored)) {
    if (!entry.is_directory()) names.push_back(entry.path().lexically_relative(folder));
  }
  return names;
}

void stage(const ModelToExport& model, const fs::path& folder, DType dtype, const FileContents& other_files,
           int64_t largest_file) {
  CompanionFiles companions = model.companions;
  companions.set_dtype(dtype);
  std::vector<WeightFile> files = deal_tensors(model, dtype, largest_file);
  if (files.size() > 1) number_files(files, folder);

  const fs::path staging = folder / kPartialExport;
  fs::remove_all(staging);
  fs::create_directories(staging);
  for (const WeightFile& file : files) write_weights(model.weights, file, dtype, staging);
  if (files.size() > 1) write_file_atomically(staging / Checkpoint::kIndexFile, index_of(files));
  for (const auto& [name, content] : other_files) write_file_atomically(staging / name, content);
  std::vector<fs::path> stale = stale_weights(files, folder);
  if (!companions.are_in(folder)) {
    companions.write(staging);
    std::ranges::copy(companions.stale_in(folder), std::back_inserter(stale));
  }
  for (const fs::path& name : stale) {
    fs::create_directories((staging / kStale / name).parent_path());
    write_file_atomically(staging / kStale / name, "");
  }
  sync_folder(staging);
  fs::rename(staging, folder / kWholeExport);
  sync_folder(folder);
}

}  // namespace

ModelToExport ModelToExport::of(const ShardedCheckpoint& checkpoint) {
  const Manifest& manifest = checkpoint.manifest();
  ModelToExport model{checkpoint.reader(StatePart::weights), manifest.tensors, manifest.copies,
                      CompanionFiles(checkpoint.folder(), checkpoint.folder())};
  if (!manifest.base_checksum) return model;
  const fs::path path = checkpoint.folder() / kAdapterConfig;
  const Settings config(read_json_object(path), path.string());
  model.base = config.require<std::string>(kBaseNameKey);
  model.companions.set_adapter_config(config.values());
  model.companions.omit_config();
  return model;
}

void require_base_spared(const fs::path& base, const fs::path& folder) {
  std::error_code ignored;
  const bool is_its_checkpoint =
      ShardedCheckpoint::exists_in(base) && fs::equivalent(fs::canonical(base, ignored).parent_path(), folder, ignored);
  if (!is_its_checkpoint && !fs::equivalent(base, folder, ignored)) return;
  throw InputError("{} holds the adapter's base model, which the adapter would replace; write to another folder",
                   folder.string());
}

void check_export_folder(const fs::path& folder) {
  if (ShardedCheckpoint::exists_in(folder)) {
    throw InputError("{} is a sharded checkpoint, and is not overwritten; write to another folder", folder.string());
  }
}

bool is_exported_name(const std::string& name) {
  return CompanionFiles::owns_name(name) || is_weight_file(name) || name == Checkpoint::kIndexFile ||
         name == kPartialExport || name == kWholeExport;
}

void export_model(const ModelToExport& model, const fs::path& folder, DType dtype, const FileContents& other_files,
                  int64_t largest_file) {
  check_export_folder(folder);
  if (model.base) require_base_spared(*model.base, folder);
  finish_export(folder);
  try {
    stage(model, folder, dtype, other_files, largest_file);
  } catch (...) {
    std::error_code ignored;
    fs::remove_all(folder / kPartialExport, ignored);
    throw;
  }
  finish_export(folder);
}

// If only the weights change, the folder opens at every moment: readers prefer the single file to the index, so one
// rename or one removal turns the old into the new. Otherwise the configs of a model and of an adapter are absent until
// all the rest is in place, so that no mix of two models opens.
void finish_export(const fs::path& folder) {
  const fs::path whole = folder / kWholeExport;
  if (!fs::is_directory(fs::symlink_status(whole))) return;
  const auto move = [&](const fs::path& name) {
    if (!fs::exists(whole / name)) return;
    fs::create_directories((folder / name).parent_path());
    fs::rename(whole / name, folder / name);
  };
  const std::array<fs::path, 2> configs{CompanionFiles::kConfig, kAdapterConfig};
  if (fs::exists(whole / configs[0]) || fs::exists(whole / configs[1])) {
    for (const fs::path& config : configs) fs::remove(folder / config);
  }
  sync_folder(folder);
  for (const fs::path& name : files_under(whole)) {
    if (*name.begin() != kStale && name != Checkpoint::kIndexFile && std::ranges::count(configs, name) == 0) move(name);
  }
  sync_folder(folder);
  move(Checkpoint::kIndexFile);
  sync_folder(folder);
  for (const fs::path& name : files_under(whole / kStale)) fs::remove(folder / name);
  for (const fs::path& config : configs) move(config);
  sync_folder(folder);
  fs::remove_all(whole);
}

}  // namespace partita
