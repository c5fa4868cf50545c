#include "comm/agreement.h"
#include "io/files.h"
#include "launcher/commands/compare/formats.h"
#include "launcher/commands/console.h"
#include "runtime/report/folder_contents.h"
#include "runtime/report/output_folder.h"

namespace partita {

int run_compare(const Invocation& call) {
  namespace fs = std::filesystem;
  const CompareKeys& keys = call.job.compare;
  JobFacts facts{JobFacts::Command::compare};
  Comparison comparison;
  std::vector<std::pair<fs::path, std::string>> files;
  check_together(call.world, [&] {
    const RunRecord base(call.subject);
    comparison = compare_runs(base, RunRecord(call.target), keys);
    facts.compares_metrics = !base.bench;
    facts.compares_predictions = base.predictions.has_value();
    const std::optional<std::string>& folder = call.job.output.output_dir.stated();
    const auto is_read = [&](const fs::path& path) {
      std::error_code ignored;
      for (const fs::path run : {call.subject, call.target}) {
        for (const std::string& name : result_names()) {
          if (!name.starts_with("compare.") && fs::equivalent(path, fs::is_directory(run) ? run / name : run, ignored))
            return true;
        }
      }
      return false;
    };
    const auto add_file = [&](const TextKey& key, const std::string& content) {
      const std::optional<std::string>& path = key.stated();
      if (path && (path->empty() || path->ends_with('/') || fs::is_directory(*path))) {
        key.refuse("it must name a file");
      }
      if (path && is_read(*path)) key.refuse("that is a result of one of the runs; name another file");
      if (path || folder)
        files.emplace_back(fs::absolute(path ? fs::path(*path) : fs::path(*folder) / key.by_default()), content);
    };
    add_file(keys.junit_xml, as_junit_xml(comparison));
    add_file(keys.markdown, as_markdown(comparison));
    for (const auto& file : files) make_writable_folder(file.first.parent_path());
  });
  if (call.world.is_root()) {
    print_keys_without_effect(call.job, facts);
    print_result(for_terminal(comparison));
    for (const auto& [path, content] : files) write_file_atomically(path, content);
  }
  return comparison.failures() > 0 ? 1 : 0;
}

}  // namespace partita
