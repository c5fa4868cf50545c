#include "runtime/report/job_record.h"

#include "core/error.h"
#include "io/settings.h"

namespace partita {

std::optional<JobRecord> JobRecord::read(const std::filesystem::path& folder) {
  try {
    Json fields = read_json_object(folder / kFileName);
    const Json state = fields.at("folder");
    JobRecord record{fields.at("id"), fields.at("command"), {}, state.at("files")};
    if (state.contains("history")) record.history = RunHistory(state["history"]);
    record.launch = state.value("launch", "");
    record.has_model = state.value("has_model", false);
    record.keeps_earlier_results = state.value("keeps_earlier_results", false);
    record.keeps_earlier_run = state.value("keeps_earlier_run", false);
    for (const char* key : {"id", "command", "folder"}) fields.erase(key);
    record.settings = std::move(fields);
    return record;
  } catch (const InputError&) {
    return std::nullopt;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

std::string JobRecord::text() const {
  Json state{{"files", files}};
  if (history) state["history"] = history->up_to(Settings::kLargest);
  if (!launch.empty()) state["launch"] = launch;
  if (has_model) state["has_model"] = true;
  if (keeps_earlier_results) state["keeps_earlier_results"] = true;
  if (keeps_earlier_run) state["keeps_earlier_run"] = true;
  Json fields{{"id", id}, {"command", command}};
  if (settings.is_object()) fields.update(settings);
  fields["folder"] = std::move(state);
  return fields.dump(2, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace) + "\n";
}

}  // namespace partita
