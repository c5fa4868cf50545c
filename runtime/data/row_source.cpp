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
#include "io/python.h"
#include "runtime/data/column_names.h"
#include "runtime/job/model_folder.h"

namespace partita {
namespace {

constexpr const char* kDatasetScript =
#include "read_dataset.py.inc"
    ;

const char* name_of_split(Split split) {
  return split == Split::train ? "train" : split == Split::validation ? "validation" : "test";
}

const TextKey& file_key(const DataKeys& keys, Split split) {
  return split == Split::train ? keys.train_file : split == Split::validation ? keys.validation_file : keys.test_file;
}

Command dataset_command(const Job& job, const std::string& action) {
  const HubOptions hub = hub_options(job.model);
  Command command{
      {action, job.data.dataset_name.value(), job.data.dataset_config_name.value(), hub.cache_dir.value_or("")}};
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

RowSource open_file(const DataKeys& keys, Split split) {
  const std::string path = file_key(keys, split).value();
  RowSource source{path, std::string(file_key(keys, split).name()), split};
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

bool has_validation_rows(const Job& job) {
  if (job.data.validation_file) return true;
  if (job.data.train_file || !job.data.dataset_name) return false;
  const Json splits = Json::parse(
      run_python(kDatasetScript, dataset_command(job, "splits"), "cannot read " + job.data.dataset_name.value()));
  return std::count(splits.begin(), splits.end(), "validation") > 0;
}

}  // namespace

const IntegerKey& row_limit(const DataKeys& keys, Split split) {
  if (split == Split::train) return keys.max_train_samples;
  return split == Split::validation ? keys.max_eval_samples : keys.max_predict_samples;
}

bool names_rows(const DataKeys& keys, Split split) { return file_key(keys, split) || keys.dataset_name; }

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
  if (file_key(keys, split) || !keys.dataset_name) return open_file(keys, split);
  const std::string name = fmt::format("the {} split of {}", name_of_split(split), keys.dataset_name.value());
  Command command = dataset_command(job, "rows");
  command.arguments.emplace_back(name_of_split(split));
  return {
      .name = name, .key = name, .split = split, .read = read_through_python(name, command), .is_named_dataset = true};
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
  return {part + whole.name, part + whole.key, split, whole.form, read, is_held, whole.remark, whole.is_named_dataset};
}

}  // namespace partita
