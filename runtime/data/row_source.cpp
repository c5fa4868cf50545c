#include "runtime/data/row_source.h"

#include <fmt/ranges.h>
#include <strings.h>

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/progress.h"
#include "io/data_file.h"
#include "io/files.h"
#include "io/hub.h"
#include "io/json_rows.h"
#include "io/python.h"
#include "runtime/data/column_names.h"

namespace partita {
namespace {

constexpr const char* kDatasetScript =
#include "read_dataset.py.inc"
    ;

struct SplitNames {
  const char* split;
  const char* file_key;
  const char* limit_key;
};

SplitNames names_of(Split split) {
  if (split == Split::train) return {"train", "train_file", "max_train_samples"};
  if (split == Split::validation) return {"validation", "validation_file", "max_eval_samples"};
  return {"test", "test_file", "max_predict_samples"};
}

Command dataset_command(const LayeredSettings& job, const std::string& action) {
  const HubOptions hub = hub_options(job);
  Command command{{action, job.require("dataset_name"), job["dataset_config_name"].text().value_or(""),
                   hub.cache_dir.value_or("")}};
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

RowSource open_file(const LayeredSettings& job, const SplitNames& names) {
  const std::string path = job.require(names.file_key);
  RowSource source{path, names.file_key, names.limit_key};
  if (strcasecmp(std::filesystem::path(path).extension().c_str(), ".parquet") == 0) {
    require_real_file(path);
    source.read = read_through_python(path, {{"parquet", path}});
    return source;
  }
  const DataFile file(RowFile(path), column_names(job));
  source.form = file.is_plain() ? RowForm::plain : file.table() ? RowForm::table : RowForm::typed;
  source.read = std::bind_front(&DataFile::read, file);
  if (file.is_plain()) source.remark = fmt::format("each line of {} is a text, with no target", names.file_key);
  if (const auto& table = file.table(); table && (table->is_guess || table->header_line > 1)) {
    source.remark = fmt::format("line {} of {} is taken for its header: {:.200}", table->header_line, names.file_key,
                                fmt::format("{}", fmt::join(table->columns, ", ")));
  }
  return source;
}

bool has_validation_rows(const LayeredSettings& job) {
  if (job["validation_file"]) return true;
  if (job["train_file"] || !job["dataset_name"]) return false;
  const Json splits = Json::parse(
      run_python(kDatasetScript, dataset_command(job, "splits"), "cannot read " + job.require("dataset_name")));
  return std::count(splits.begin(), splits.end(), "validation") > 0;
}

}  // namespace

bool names_rows(const LayeredSettings& job, Split split) {
  return job[names_of(split).file_key] || job["dataset_name"];
}

RowSource open_rows(const LayeredSettings& job, Split split) {
  const SplitNames names = names_of(split);
  if (split == Split::test) {
    if (const auto prompt = job["prompt"].text()) {
      const auto read = [text = *prompt](int64_t, bool, const RowVisitor& visit) {
        visit({{{"text", text}}, "the prompt"});
        return int64_t{0};
      };
      return {"the prompt", "the prompt", names.limit_key, RowForm::plain, read};
    }
    if (!names_rows(job, split)) throw InputError("there is nothing to generate from; pass --test_file or --prompt");
  }
  if (job[names.file_key] || !job["dataset_name"]) return open_file(job, names);
  const std::string name = fmt::format("the {} split of {}", names.split, job.require("dataset_name"));
  Command command = dataset_command(job, "rows");
  command.arguments.emplace_back(names.split);
  return {name, name, names.limit_key, RowForm::typed, read_through_python(name, command)};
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
  return {name, name, split ? names_of(*split).limit_key : "", form, read};
}

RowSource open_rows_holding_out(const LayeredSettings& job, Split split, double percent) {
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
  return {part + whole.name, part + whole.key, names_of(split).limit_key, whole.form, read, is_held, whole.remark};
}

}  // namespace partita
