#include "runtime/data/row_source.h"

#include <fmt/ranges.h>
#include <strings.h>

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/progress.h"
#include "io/data_file.h"
#include "io/files.h"
#include "io/json_rows.h"
#include "io/pipes.h"
#include "io/python.h"
#include "runtime/data/column_names.h"
#include "runtime/job/model_folder.h"

namespace partita {
namespace {

constexpr const char* kDatasetScript =
#include "read_dataset.py.inc"
    ;

std::string name_of_split(const DataKeys& keys, Split split) {
  if (split == Split::test) return "test";
  return (split == Split::train ? keys.dataset_train_split : keys.dataset_test_split).value();
}

const Key& file_key(const DataKeys& keys, Split split) {
  if (split == Split::validation) return keys.validation_file;
  return split == Split::train ? keys.train_file : keys.test_file;
}

std::string name_of_dataset(const DataKeys& keys) { return keys.datasets ? "datasets" : keys.dataset_name.value(); }

// TRL's DatasetMixtureConfig, with each value in its type.
Json read_mixture(const Job& job) {
  const Setting setting = job.data.datasets.setting();
  const Settings all({{setting.key(), plain_value(setting.value())}}, setting.origin());
  Json parts = Json::array();
  for (const Settings& part : all[setting.key()].items()) {
    if (!part.values().is_object()) part.refuse("it must have a path, as {\"path\": \"trl-lib/tldr\"}");
    part.require_known({"path", "name", "data_dir", "data_files", "split", "columns", "fraction"});
    part.require<std::string>("path");
    parts.push_back(part.values());
    if (const auto fraction = Setting(part, "fraction").number(0)) parts.back()["fraction"] = *fraction;
  }
  if (parts.empty()) setting.refuse("it must list at least one data set");
  return {{"parts", parts},
          {"test_size", job.data.test_split_size.stated().value_or(0)},
          {"seed", job.general.seed.value()}};
}

Command dataset_command(const Job& job, const std::string& action) {
  const HubOptions hub = hub_options(job.model);
  const DataKeys& keys = job.data;
  const Json dataset = keys.datasets
                           ? read_mixture(job)
                           : Json{{"path", keys.dataset_name.value()}, {"name", keys.dataset_config_name.value()}};
  Command command{{action, dataset.dump(), hub.cache_dir.value_or("")}};
  if (hub.token) command.environment["HF_TOKEN"] = *hub.token;
  return command;
}

// The script takes the number of rows last, and returns them as JSON Lines.
auto read_through_python(const std::string& name, const Command& command) {
  return [=](int64_t most, bool /*verbatim*/, const RowVisitor& visit) {
    Command limited = command;
    limited.arguments.push_back(std::to_string(most));
    return for_each_json_row({name, run_python(kDatasetScript, limited, "cannot read " + name), "row"}, most, visit);
  };
}

RowSource open_file(const DataKeys& keys, Split split, const std::string& path, const std::string& set_name) {
  RowSource source{
      .name = path, .key = std::string(file_key(keys, split).name()), .split = split, .set_name = set_name};
  if (!set_name.empty()) source.key += " " + quote(set_name);
  if (!is_pipe(path)) source.files = {path};
  if (strcasecmp(std::filesystem::path(path).extension().c_str(), ".parquet") == 0) {
    require_real_file(path);
    source.read = read_through_python(path, {{"parquet", path}});
    return source;
  }
  const DataFile file(RowFile(path), column_names(keys));
  source.form = file.is_plain() ? RowForm::plain : file.table() ? RowForm::table : RowForm::typed;
  source.read = std::bind_front(&DataFile::read, file);
  if (file.is_plain()) source.remark = fmt::format("each line of {} is a text, with no target", source.key);
  if (const auto& table = file.table(); table && (table->is_guess || table->header_line > 1)) {
    source.remark = fmt::format("line {} of {} is taken for its header: {:.200}", table->header_line, source.key,
                                fmt::format("{}", fmt::join(table->columns, ", ")));
  }
  return source;
}

// One after another, as if they were one file.
RowSource open_files(const DataKeys& keys, Split split, const std::vector<std::string>& patterns,
                     const std::string& set_name = "") {
  std::vector<RowSource> parts;
  for (const std::string& pattern : patterns) {
    for (const std::string& path : expand_pattern(pattern)) parts.push_back(open_file(keys, split, path, set_name));
  }
  RowSource whole = parts.front();
  if (parts.size() == 1) return whole;
  whole.name = fmt::format("{}", fmt::join(patterns, " with "));
  whole.files.clear();
  for (const RowSource& part : parts) {
    if (part.form != whole.form) {
      throw InputError(
          "{} and {} hold their rows in different forms; give {} only JSON and Parquet, only tables, or only plain "
          "text",
          parts.front().name, part.name, whole.key);
    }
    whole.files.insert(whole.files.end(), part.files.begin(), part.files.end());
  }
  if (whole.files.size() < parts.size()) whole.files.clear();
  whole.read = [parts](int64_t most, bool verbatim, const RowVisitor& visit) {
    int64_t empty_rows = 0;
    for (auto part = parts.begin(); part != parts.end() && most > 0; ++part) {
      empty_rows += part->read(most, verbatim, [&](const Settings& row) {
        --most;
        visit(row);
      });
    }
    return empty_rows;
  };
  return whole;
}

bool has_validation_rows(const Job& job) {
  if (job.data.validation_file) return true;
  if (job.data.train_file || !job.data.names_dataset()) return false;
  const Json splits = Json::parse(
      run_python(kDatasetScript, dataset_command(job, "splits"), "cannot read " + name_of_dataset(job.data)));
  return std::count(splits.begin(), splits.end(), name_of_split(job.data, Split::validation)) > 0;
}

}  // namespace

const IntegerKey& row_limit(const DataKeys& keys, Split split) {
  if (split == Split::train) return keys.max_train_samples;
  return split == Split::validation ? keys.max_eval_samples : keys.max_predict_samples;
}

bool names_rows(const DataKeys& keys, Split split) { return file_key(keys, split) || keys.names_dataset(); }

RowSource open_rows(const Job& job, Split split) {
  const DataKeys& keys = job.data;
  if (split == Split::test) {
    if (const auto& prompt = keys.prompt.stated()) {
      const auto read = [text = *prompt](int64_t, bool, const RowVisitor& visit) {
        visit({{{"text", text}}, "the prompt"});
        return int64_t{0};
      };
      return {"the prompt", "the prompt", split, RowForm::plain, read};
    }
    if (!names_rows(keys, split)) throw InputError("there is nothing to generate from; pass --test_file or --prompt");
  }
  if (file_key(keys, split) || !keys.names_dataset()) {
    if (split == Split::validation) return open_validation_files(keys).front();
    return open_files(keys, split, (split == Split::train ? keys.train_file : keys.test_file).value());
  }
  const std::string name = fmt::format("the {} split of {}", name_of_split(keys, split), name_of_dataset(keys));
  Command command = dataset_command(job, "rows");
  command.arguments.insert(command.arguments.end(),
                           {name_of_split(keys, split), std::string(file_key(keys, split).name())});
  return {
      .name = name, .key = name, .split = split, .read = read_through_python(name, command), .is_named_dataset = true};
}

std::vector<RowSource> open_validation_files(const DataKeys& keys) {
  std::vector<RowSource> sources;
  for (const auto& [name, path] : keys.validation_file.value())
    sources.push_back(open_files(keys, Split::validation, {path}, name));
  return sources;
}

RowSource given_rows(const std::string& name, DataRows rows, std::optional<Split> split) {
  const RowForm form = rows.size > 0 && rows.at(0).is_string() ? RowForm::plain : RowForm::typed;
  const auto read = [name, rows = std::move(rows)](int64_t most, bool /*verbatim*/, const RowVisitor& visit) {
    for (int64_t index = 0; index < std::min(rows.size, most); ++index) {
      Json row = rows.at(index);
      note_progress();
      if (row.is_string() || row.is_array()) row = {{row.is_string() ? "text" : "input_ids", row}};
      visit({std::move(row), fmt::format("{}[{}]", name, index)});
    }
    return int64_t{0};
  };
  return {name, name, split, form, read};
}

RowSource open_rows_holding_out(const Job& job, Split split, double percent) {
  if (has_validation_rows(job)) return open_rows(job, split);
  const RowSource whole = open_rows(job, Split::train);
  const bool is_held = split == Split::validation;
  const auto read = [=](int64_t most, bool verbatim, const RowVisitor& visit) {
    int64_t rows = 0;
    whole.read(Settings::kLargest, verbatim, [&](const Settings& /*row*/) { ++rows; });
    // Halves go to the even number, as in the datasets package.
    const auto held = static_cast<int64_t>(std::nearbyint(percent * static_cast<double>(rows) / 100));
    const int64_t first = is_held ? 0 : held;
    int64_t index = 0;
    return whole.read(first + std::min(most, is_held ? held : rows), verbatim, [&](const Settings& row) {
      if (index++ >= first) visit(row);
    });
  };
  const std::string part =
      fmt::format("the {} {:g}% of ", is_held ? "first" : "last", is_held ? percent : 100 - percent);
  return {part + whole.name, part + whole.key,       split, whole.form, read, is_held,
          whole.remark,      whole.is_named_dataset, "",    whole.files};
}

}  // namespace partita
