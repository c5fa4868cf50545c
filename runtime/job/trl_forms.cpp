#include "runtime/job/trl_forms.h"

#include <algorithm>
#include <cstdlib>

#include "core/error.h"
#include "io/config_file.h"
#include "runtime/job/job.h"

namespace partita {
namespace {

// These are read before the job file is, or the launcher sets them for each rank.
constexpr std::string_view kEarlyVariables = "CUDA_VISIBLE_DEVICES GOMP_ LD_ OMP_ OMPI_ PARTITA_";

constexpr std::string_view kFlatModelArguments = "cache_dir dtype revision token torch_dtype trust_remote_code";
constexpr std::string_view kIdleModelArguments =
    "attn_implementation device_map low_cpu_mem_usage use_cache use_kernels";

// No value is quoted, since it may be a secret.
void set_variable(const std::string& name, const Settings& value) {
  const Json& written = value.values();
  if (written.is_structured()) throw InputError("{} must be a text or a number", value.origin());
  const std::string text = written.is_string() ? written.get<std::string>() : written.dump();
  if (const char* own = std::getenv(name.c_str()); own != nullptr && own == text) return;
  if (std::ranges::any_of(split_words(kEarlyVariables),
                          [&](std::string_view early) { return name.starts_with(early); })) {
    throw InputError("{} must be set before Partita starts; export it in the shell", value.origin());
  }
  if (setenv(name.c_str(), text.c_str(), /*overwrite=*/1) != 0) {
    throw InputError("{} cannot be the name of a variable; write NAME: value", value.origin());
  }
}

void flatten_generation_kwargs(const Setting& nested, Json& keys) {
  if (!nested || plain_value(nested.value()).is_null()) return;
  const Settings arguments = read_inline_config(nested);
  const Job& declared = Job::declarations();
  for (const auto& [name, value] : arguments.members()) {
    const Key* key = declared.find(name);
    const auto is_in = [&](const auto&... groups) { return key != nullptr && ((&key->group() == &groups) || ...); };
    if (!is_in(declared.generation, declared.fixed_generation, declared.guarded, declared.idle))
      value.refuse("that is no key of generation; `partita keys` lists them");
    keys[std::string(name)] = value.values();
  }
}

}  // namespace

Settings read_job_file(const std::filesystem::path& path) {
  const Settings file = read_config_file(path);
  const Settings variables = file.section("env");
  for (const auto& [name, value] : variables.members()) set_variable(std::string(name), value);
  Json keys = file.values();
  keys.erase("env");
  return {std::move(keys), file.origin()};
}

Settings with_flat_keys(const Settings& layer, const TrainingMethod& method) {
  Json keys = layer.values();
  if (method.cuts_rows && keys.contains("max_length") && keys["max_length"].is_null()) keys["max_length"] = "None";
  if (is_grpo(method))
    flatten_generation_kwargs({layer, std::string(Job::declarations().grpo.generation_kwargs.name())}, keys);
  const Setting nested(layer, "model_init_kwargs");
  if (!nested || plain_value(nested.value()).is_null()) return {std::move(keys), layer.origin()};

  const Settings arguments = read_inline_config(nested);
  keys.erase(nested.key());
  for (const auto& [name, value] : arguments.members()) {
    const auto is_in = [&, own = name](std::string_view names) {
      return std::ranges::count(split_words(names), own) > 0;
    };
    if (value.is_null()) continue;
    if (is_in(kIdleModelArguments)) {
      keys[nested.key()][std::string(name)] = value.values();
    } else if (is_in(kFlatModelArguments)) {
      if (name.ends_with("dtype")) keys.erase("torch_dtype");
      keys[name == "revision"      ? "model_revision"
           : name == "torch_dtype" ? "dtype"
                                   : std::string(name)] = value.values();
    } else {
      value.refuse("that argument of from_pretrained is not supported; leave it out, or edit the model's config.json");
    }
  }
  return {std::move(keys), layer.origin()};
}

}  // namespace partita
