#include "io/checkpoint/manifest.h"

#include <algorithm>

#include "core/error.h"
#include "io/checkpoint/block_file.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

// The first line holds the checksum of all the others.
std::string first_line(std::string_view others) {
  return fmt::format("{{\"checksum\": \"{}\",\n", checksum_of(others));
}

DType dtype_named(const std::string& name) {
  for (const DType dtype : {DType::f32, DType::bf16, DType::f16}) {
    if (name == name_of(dtype)) return dtype;
  }
  throw Error("there is no type {}", name);
}

SavedTensor parse_tensor(const Json& fields) {
  SavedTensor tensor{fields.at("shape").get<std::vector<int64_t>>(), fields.at("rows").get<int64_t>(),
                     fields.at("cols").get<int64_t>(), fields.at("transposed").get<bool>()};
  if (tensor.rows < 1 || tensor.cols < 1 || Piece{"", tensor.shape}.stored_size() != tensor.rows * tensor.cols ||
      (tensor.transposed && (tensor.shape.size() < 2 || tensor.shape.end()[-2] != tensor.cols))) {
    throw Error("{} rows of {} do not make the shape {}", tensor.rows, tensor.cols, quote(tensor.shape));
  }
  return tensor;
}

void check_shards(const Manifest& manifest) {
  std::map<std::string, std::vector<std::pair<int64_t, int64_t>>> ranges;
  for (const Shard& shard : manifest.shards) {
    if (shard.checksums.empty() || shard.checksums.size() != manifest.shards.front().checksums.size()) {
      throw Error("the shards do not hold the same parts");
    }
    for (const TensorRun& run : shard.runs) {
      if (!manifest.tensors.contains(run.tensor)) throw Error("a shard holds the unknown tensor {}", run.tensor);
      ranges[run.tensor].emplace_back(run.first_row, run.rows);
    }
  }
  if (ranges.empty()) throw Error("the shards hold nothing");
  for (const auto& [name, tensor] : manifest.tensors) {
    std::ranges::sort(ranges[name]);
    int64_t end = 0;
    bool meet = true;
    for (const auto& [first_row, rows] : ranges[name]) {
      meet &= first_row == end && rows > 0;
      end += rows;
    }
    if (!meet || end != tensor.rows) throw Error("the shards do not hold each row of {} once", name);
  }
}

Manifest parse_manifest(const Json& fields) {
  Manifest manifest{dtype_named(fields.at("dtype").get<std::string>()), fields.at("progress")};
  if (fields.contains("export_dtype")) manifest.export_dtype = dtype_named(fields["export_dtype"].get<std::string>());
  if (fields.contains("base_checksum")) manifest.base_checksum = fields["base_checksum"].get<std::string>();
  if (fields.contains("base_digest")) manifest.base_digest = fields["base_digest"].get<std::string>();
  if (const Json file = fields.value("unfinished", Json()); !file.is_null())
    manifest.unfinished = {file.at("bytes"), file.at("checksum")};
  for (const auto& item : fields.at("tensors").items()) manifest.tensors[item.key()] = parse_tensor(item.value());
  fields.at("copies").get_to(manifest.copies);
  for (const auto& [name, original] : manifest.copies) {
    if (!manifest.tensors.contains(original)) throw Error("{} repeats the unknown tensor {}", name, original);
  }
  for (const Json& shard : fields.at("shards")) manifest.shards.push_back(Shard::from_json(shard));
  check_shards(manifest);
  return manifest;
}

}  // namespace

SavedTensors tensors_of(const ParameterTable& table) {
  SavedTensors tensors;
  for (const Parameter& parameter : table.parameters) {
    for (const Piece& piece : parameter.pieces) {
      const SavedTensor stored{piece.stored_shape, piece.stored_size() / parameter.cols, parameter.cols,
                               piece.transposed};
      SavedTensor& tensor = tensors.try_emplace(piece.name, stored).first->second;
      if (piece.first_row + piece.rows <= tensor.rows) continue;
      tensor.rows = piece.first_row + piece.rows;
      // A bias is one column, whether its shape is [vocabulary] or [1, vocabulary].
      (tensor.shape.back() == tensor.cols ? tensor.shape.front() : tensor.shape.back()) = tensor.rows;
    }
  }
  return tensors;
}

std::string checksum_of_weights(const WeightReader& weights, const ParameterTable& table) {
  constexpr int64_t kValues = 256;
  std::map<std::string, std::string> samples;
  for (const Parameter& parameter : table.parameters) {
    for (const Piece& piece : parameter.pieces) {
      const int64_t count = std::min(kValues, piece.stored_size());
      const auto [sample, is_new] = samples.emplace(piece.name, std::string(count * size_of(DType::bf16), '\0'));
      if (is_new)
        weights.read_rows({piece.name, piece.stored_shape}, 0,
                          Tensor::dense(sample->second.data(), DType::bf16, count, 1));
    }
  }
  std::string all;
  for (const auto& entry : samples) all += entry.second;
  return checksum_of(all);
}

std::vector<TensorRun> tensor_runs_of(const ParameterTable& table, const std::vector<RowRun>& runs) {
  std::vector<TensorRun> found;
  for (const RowRun& run : runs) {
    int64_t piece_start = 0;
    for (const Piece& piece : table.parameters.at(run.id).pieces) {
      const int64_t first = std::max(piece_start, run.first_row);
      const int64_t end = std::min(piece_start + piece.rows, run.first_row + run.rows);
      if (first < end) found.push_back({piece.name, piece.first_row + first - piece_start, end - first});
      piece_start += piece.rows;
    }
  }
  return found;
}

std::string Shard::file_name(StatePart part, int64_t rank) {
  constexpr std::array kNames{"weights", "first_moment", "second_moment"};
  return fmt::format("{}-{:05}.state", kNames.at(static_cast<size_t>(part)), rank);
}

Shard Shard::from_json(const Json& fields) {
  Shard shard{.checksums = fields.at("checksums").get<std::vector<std::string>>()};
  for (const Json& run : fields.at("runs")) {
    shard.runs.push_back({run.at(0).get<std::string>(), run.at(1).get<int64_t>(), run.at(2).get<int64_t>()});
  }
  return shard;
}

Json Shard::to_json() const {
  Json list = Json::array();
  for (const TensorRun& run : runs) list.push_back(Json::array({run.tensor, run.first_row, run.rows}));
  return {{"checksums", checksums}, {"runs", std::move(list)}};
}

bool Manifest::exists_in(const fs::path& folder) {
  std::error_code ignored;
  return fs::exists(folder / kFileName, ignored);
}

bool Manifest::is_lacking_in(const fs::path& folder) {
  std::error_code ignored;
  const auto holds_state = [](const fs::directory_entry& entry) { return entry.path().extension() == ".state"; };
  return !exists_in(folder) && std::any_of(fs::directory_iterator(folder, ignored), {}, holds_state);
}

Manifest Manifest::read(const fs::path& folder) {
  const fs::path path = folder / kFileName;
  const std::string text = read_file(path);
  const std::string_view others = std::string_view(text).substr(text.find('\n') + 1);
  if (!text.starts_with(first_line(others))) refuse_damaged(path, "it does not match its checksum");
  const Json fields = parse_json(text, path.string());
  const Json version = fields.value("version", Json());
  if (!version.is_number_integer() || version < 1 || version > kVersion) {
    throw InputError("{} has format version {}, and this Partita reads up to version {}; use a newer Partita",
                     path.string(), quote(version), kVersion);
  }
  try {
    return parse_manifest(fields);
  } catch (const Json::exception& error) {
    refuse_damaged(path, error.what());
  } catch (const Error& error) {
    refuse_damaged(path, error.what());
  }
}

void Manifest::write(const fs::path& folder) const {
  check_shards(*this);
  Json described = Json::object();
  bool has_stacks = false;
  for (const auto& [name, tensor] : tensors) {
    has_stacks |= tensor.transposed && tensor.shape.size() > 2;
    described[name] = {
        {"shape", tensor.shape}, {"rows", tensor.rows}, {"cols", tensor.cols}, {"transposed", tensor.transposed}};
  }
  Json written = Json::array();
  for (const Shard& shard : shards) written.push_back(shard.to_json());
  std::string optional = export_dtype ? fmt::format("\n\"export_dtype\": \"{}\",", name_of(*export_dtype)) : "";
  if (base_checksum) optional += fmt::format("\n\"base_checksum\": \"{}\",", *base_checksum);
  if (base_digest) optional += fmt::format("\n\"base_digest\": \"{}\",", *base_digest);
  if (unfinished.bytes > 0)
    optional += fmt::format("\n\"unfinished\": {},",
                            Json{{"bytes", unfinished.bytes}, {"checksum", unfinished.checksum}}.dump());
  const std::string others = fmt::format(R"("version": {},
"dtype": "{}",{}
"progress": {},
"tensors": {},
"copies": {},
"shards": {}}}
)",
                                         has_stacks      ? 3
                                         : base_checksum ? 2
                                                         : 1,
                                         name_of(dtype), optional,
                                         progress.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace),
                                         described.dump(), Json(copies).dump(), written.dump());
  write_file_atomically(folder / kFileName, first_line(others) + others);
}

}  // namespace partita
