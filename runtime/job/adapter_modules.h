#pragma once

#include <set>

#include <map>

#include "io/settings.h"
#include "model/families/registry.h"

// Which of a model's modules a LoraConfig adapts, by PEFT's rules. Each function may throw InputError.
namespace partita {

// With PEFT's defaults. Single modules may have another rank or alpha.
struct LoraSizes {
  explicit LoraSizes(const Settings& config);

  int64_t rank;
  double alpha;
  double dropout;
  bool is_rank_stabilized;
};

bool targets_all_linear(const Settings& config);
// Whether the model's linear modules hold their weights as [inputs, outputs].
bool stores_transposed(const ModelSpec& spec);

// `base` with the adapter. `full_names` is the same model as its config alone describes it: a checkpoint's names may
// lack a prefix that PEFT's have. `is_stored` answers for the adapter's own files, if it has any.
ModelSpec with_adapter(const ModelSpec& base, const ModelSpec& full_names, const Settings& config,
                       const HasTensor& is_stored = {});
// The ends of the names of the modules that the default or all-linear selects.
std::set<std::string> names_of_targets(const Settings& config, const ModelSpec& spec);
// The config's modules_to_save, and the names of any modules that `adapted` trains whole only because they were stored.
std::vector<std::string> saved_modules(const Settings& config, const ModelSpec& adapted);
// For each tensor that the adapter trains whole, the base's that it starts as. The base's own tables stand for
// themselves.
std::map<std::string, std::string> originals_of(const ModelSpec& adapted, const ModelSpec& base);

}  // namespace partita
