#include "runtime/job/adapter_modules.h"

#include <fmt/ranges.h>
#include <strings.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "core/error.h"
#include "io/checkpoint/adapter_files.h"
#include "io/setting.h"
#include "model/model.h"
#include "runtime/job/keys/adapter_keys.h"
#include "text/regex.h"

namespace partita {
namespace {

constexpr std::string_view kHeadModule = "lm_head";

struct LinearModule {
  std::string name;  // as the checkpoint has it
  bool transposed = false;
  bool is_default_target = false;
  // Experts and their router are no linear modules to PEFT. It takes them as parameters, or by the modules that they
  // were in transformers 4, if they were any.
  std::optional<std::vector<std::string>> former_names;
  int experts = 0;
};

std::string module_of(const std::string& tensor) { return tensor.substr(0, tensor.rfind('.')); }
std::string last_part(const std::string& name) { return name.substr(name.rfind('.') + 1); }

std::vector<LinearModule> linear_modules(const ModelSpec& spec) {
  std::vector<LinearModule> modules;
  std::string prefix;
  const auto add = [&](const LinearSpec& linear, bool is_default_target = false) {
    modules.push_back({prefix + linear.name, linear.transposed, is_default_target});
  };
  const auto add_inputs = [&](const SeparateProjections& inputs) {
    add(inputs.query, /*is_default_target=*/true);
    add(inputs.key);
    add(inputs.value, /*is_default_target=*/true);
  };
  const auto add_mlp = [&](const MlpSpec& mlp) {
    if (mlp.gate) add(*mlp.gate);
    add(mlp.up);
    add(mlp.down);
  };
  const auto add_experts = [&](const ExpertsSpec& experts) {
    const SeparateExperts former = experts.separate.value_or(SeparateExperts());
    const auto add_parameter = [&](const std::string& name, const std::vector<std::string>& names, int count) {
      modules.push_back({.name = prefix + name,
                         .former_names = experts.separate ? names : std::vector<std::string>(),
                         .experts = count});
    };
    add_parameter(experts.router.name, {last_part(experts.router.name)}, 0);
    add_parameter(experts.name + ExpertsSpec::kGateUp, {former.gate, former.up}, experts.count);
    add_parameter(experts.name + ExpertsSpec::kDown, {former.down}, experts.count);
    if (!experts.shared) return;
    add_mlp(*experts.shared);
    add(experts.shared_gate);
  };
  const auto add_branch = [&](const BranchSpec& branch) {
    if (const auto* self = std::get_if<SelfAttentionSpec>(&branch)) {
      const auto* fused = std::get_if<FusedProjections>(&self->inputs);
      fused != nullptr ? add(fused->all, /*is_default_target=*/true)
                       : add_inputs(std::get<SeparateProjections>(self->inputs));
      add(self->output);
    } else if (const auto* cross = std::get_if<CrossAttentionSpec>(&branch)) {
      add_inputs(cross->inputs);
      add(cross->output);
    } else if (const auto* mlp = std::get_if<MlpSpec>(&branch)) {
      add_mlp(*mlp);
    } else {
      add_experts(std::get<ExpertsSpec>(branch));
    }
  };
  const auto add_stack = [&](const StackSpec& stack) {
    for (const BlockSpec& block : stack.blocks) {
      prefix = block.name + ".";
      for (const SublayerSpec& sublayer : block.sublayers) std::ranges::for_each(sublayer.branches, add_branch);
    }
    prefix.clear();
    if (stack.project_in) add(*stack.project_in);
  };
  if (spec.encoder) add_stack(*spec.encoder);
  add_stack(spec.decoder);
  if (spec.project_out) add(*spec.project_out);
  return modules;
}

bool is_target_by_default(const Settings& config, const LinearModule& linear) {
  return linear.is_default_target && Setting(config, "target_parameters").texts().empty();
}

// Python's re.fullmatch.
class WholePattern {
 public:
  WholePattern(const std::string& pattern, const std::string& origin)
      : regex_(Settings(Json{{"Regex", fmt::format(R"(\A(?:{})\z)", pattern)}}, origin)) {}
  bool matches(const std::string& text) const { return !regex_.find_all(text).empty(); }

 private:
  Regex regex_;
};

// target_modules or exclude_modules: the ends of names, or one pattern.
class ModuleNames {
 public:
  ModuleNames(const Settings& config, const char* field) {
    if (config[field].values().is_string()) {
      pattern_.emplace(config[field].text(), config[field].origin());
    } else {
      ends_ = Setting(config, field).texts();
    }
  }

  bool matches(const std::string& path) const {
    if (pattern_) return pattern_->matches(path);
    return std::ranges::any_of(ends_, [&](const std::string& end) { return ("." + path).ends_with("." + end); });
  }
  // layers_to_transform has no say in these cases.
  bool is_exact(const std::string& path) const { return pattern_ || std::ranges::count(ends_, path) > 0; }

 private:
  std::optional<WholePattern> pattern_;
  std::vector<std::string> ends_;
};

// rank_pattern or alpha_pattern. The first pattern that matches the end of a name counts.
class ValuesByPattern {
 public:
  explicit ValuesByPattern(const Settings& values) {
    for (const auto& [pattern, value] : values.members()) {
      entries_.emplace_back(WholePattern(fmt::format(R"((.*\.)?({}))", pattern), value.origin()), value);
    }
  }

  std::optional<Settings> find(const std::string& path) const {
    const auto found = std::ranges::find_if(entries_, [&](const auto& entry) { return entry.first.matches(path); });
    return found != entries_.end() ? std::optional(found->second) : std::nullopt;
  }

 private:
  std::vector<std::pair<WholePattern, Settings>> entries_;
};

// What a config says of each module, by its path in transformers' model.
class Selection {
 public:
  explicit Selection(const Settings& config)
      : config_(config),
        sizes_(config),
        targets_(config, "target_modules"),
        parameters_(config, "target_parameters"),
        excluded_(config, "exclude_modules"),
        saved_(Setting(config, "modules_to_save").texts()),
        ranks_(config.section("rank_pattern")),
        alphas_(config.section("alpha_pattern")) {
    const auto layers = config.integers("layers_to_transform", 0, Settings::kLargest);
    if (!layers || layers->empty()) return;
    // A module's layer is the first number that follows layers_pattern, or any name.
    const std::vector<std::string> names = Setting(config, "layers_pattern").texts();
    const std::string before = names.empty() ? R"([^.]*\.[^.]*)" : fmt::format("{}", fmt::join(names, "|"));
    layers_.emplace(fmt::format(R"((?>(?:.*?\.)??(?:{})\.(?=\d+\.))(?:{})\..*)", before, fmt::join(*layers, "|")),
                    config["layers_pattern"].origin());
  }

  // The module itself, or one that holds it.
  bool is_saved(const std::string& path) const { return names_part_of(path, "."); }
  // Before PEFT 0.22, "norm" also took input_layernorm.
  bool was_saved(const std::string& path) const { return names_part_of(path, ""); }

  // `linear` is null for any other kind of module, and for the LM head.
  bool is_target(const std::string& path, const LinearModule* linear) const {
    if (excluded_.matches(path) || is_saved(path)) return false;
    if (targets_all_linear(config_)) return linear != nullptr;
    const bool is_named = config_.has("target_modules") ? targets_.matches(path)
                                                        : linear != nullptr && is_target_by_default(config_, *linear);
    return is_named && (!layers_ || targets_.is_exact(path) || layers_->matches(path));
  }

  // None if it gets no LoRA.
  std::optional<AdapterSpec::Module> adapt(const std::string& path, const LinearModule& linear) const {
    if (!linear.former_names) return is_target(path, &linear) ? std::optional(module_at(path)) : std::nullopt;
    const int64_t named = std::ranges::count_if(*linear.former_names, [&](const std::string& name) {
      return is_target(module_of(path) + "." + name, &linear);
    });
    if (named == 0 && !parameters_.matches(linear.experts > 0 ? path : path + ".weight")) return std::nullopt;
    if (named > 0 && named < std::ssize(*linear.former_names)) {
      config_.refuse("target_modules", fmt::format("the experts' {} are one matrix; name both or neither",
                                                   fmt::join(*linear.former_names, " and ")));
    }
    if (sizes_.dropout > 0)
      config_.refuse("lora_dropout", "LoRA on experts or their router has no dropout; set it to 0");
    // Two modules that became one keep both their ranks.
    AdapterSpec::Module module =
        named > 1 ? sized(path, named * sizes_.rank, static_cast<double>(named) * sizes_.alpha) : module_at(path);
    module.experts = linear.experts;
    if (linear.experts > 0) module.name = module_of(module.name);
    return module;
  }

  AdapterSpec::Module module_at(const std::string& path) const {
    const std::optional<Settings> own_rank = ranks_.find(path);
    const std::optional<Settings> own_alpha = alphas_.find(path);
    return sized(path, own_rank ? own_rank->whole_number(1, AdapterKeys::kLargestRank) : sizes_.rank,
                 own_alpha ? own_alpha->number() : sizes_.alpha);
  }

  bool saves_any() const { return !saved_.empty(); }
  float dropout() const { return static_cast<float>(sizes_.dropout); }

 private:
  AdapterSpec::Module sized(const std::string& path, int64_t rank, double alpha) const {
    const double divisor = sizes_.is_rank_stabilized ? std::sqrt(rank) : static_cast<double>(rank);
    return {std::string(AdapterSpec::kPrefix) + path, rank, static_cast<float>(alpha / divisor)};
  }

  bool names_part_of(const std::string& path, const std::string& before) const {
    return std::ranges::any_of(saved_, [&](const std::string& name) {
      return ("." + path + ".").find(before + name + ".") != std::string::npos;
    });
  }

  Settings config_;
  LoraSizes sizes_;
  ModuleNames targets_;
  ModuleNames parameters_;
  ModuleNames excluded_;
  std::vector<std::string> saved_;
  ValuesByPattern ranks_;
  ValuesByPattern alphas_;
  std::optional<WholePattern> layers_;
};

// From a module's name in the checkpoint to its path in transformers' model, which may begin otherwise.
std::string path_of(const std::string& module, const ModelSpec& base, const ModelSpec& full_names) {
  const std::string& own = base.decoder.blocks.front().name;
  const std::string& full = full_names.decoder.blocks.front().name;
  const auto [own_end, full_end] = std::mismatch(own.rbegin(), own.rend(), full.rbegin(), full.rend());
  return std::string(full.begin(), full_end.base()) + module.substr(own.rend() - own_end);
}

// With an encoder, each stack has a module of its own for the embedding that they share.
std::string embedding_path(const ModelSpec& full_names, const StackSpec& stack) {
  if (!full_names.encoder) return module_of(stack.embedding);
  return module_of(module_of(stack.blocks.front().name)) + ".embed_tokens";
}

}  // namespace

LoraSizes::LoraSizes(const Settings& config)
    : rank(config.integer("r", 1, AdapterKeys::kLargestRank).value_or(8)),
      alpha(config.get<double>("lora_alpha").value_or(8)),
      dropout(config.get<double>("lora_dropout").value_or(0)),
      is_rank_stabilized(config.get<bool>("use_rslora").value_or(false)) {
  if (dropout < 0 || dropout >= 1) config.refuse("lora_dropout", "it must be at least 0, and under 1");
}

bool targets_all_linear(const Settings& config) {
  const Settings targets = config["target_modules"];
  return targets.values().is_string() && strcasecmp(targets.text().c_str(), "all-linear") == 0;
}

bool stores_transposed(const ModelSpec& spec) { return linear_modules(spec).front().transposed; }

ModelSpec with_adapter(const ModelSpec& base, const ModelSpec& full_names, const Settings& config,
                       const HasTensor& is_stored) {
  const Selection selection(config);
  ModelSpec spec = base;
  AdapterSpec adapter{.dropout = selection.dropout()};

  std::map<std::string, std::string> linear_paths;
  std::set<std::string> short_names;
  const std::vector<LinearModule> own_modules = linear_modules(base);
  const std::vector<LinearModule> full_modules = linear_modules(full_names);
  for (size_t i = 0; i < own_modules.size(); ++i) {
    const LinearModule& module = own_modules[i];
    const std::string& path = linear_paths[module.name] = full_modules[i].name;
    short_names.insert(last_part(path));
    if (module.experts > 0 && selection.is_saved(module_of(path)))
      config.refuse("modules_to_save", fmt::format("{} cannot train whole beside an adapter", module_of(path)));
    const std::optional<AdapterSpec::Module> adapted = selection.adapt(path, module);
    if (!adapted) continue;
    // PEFT wraps the experts once for each stack, and the first wrapper becomes the second's base layer.
    if (const auto first = adapter.modules.find(module_of(module.name) + ExpertsSpec::kGateUp);
        module.experts > 0 && first != adapter.modules.end()) {
      first->second.name += ".base_layer";
    }
    adapter.modules[module.name] = *adapted;
  }

  bool saves = false;
  // The adapter's name for a tensor of the module at `path`, if that trains whole.
  const auto copy_of = [&](const std::string& path, std::string_view tensor,
                           bool is_linear) -> std::optional<std::string> {
    if (!is_linear && selection.is_target(path, nullptr)) {
      config.refuse("target_modules",
                    fmt::format("{} cannot have LoRA; to train it, name it in modules_to_save", path));
    }
    const std::string copy = fmt::format("{}{}{}", AdapterSpec::kPrefix, path, tensor.substr(tensor.rfind('.')));
    if (!selection.is_saved(path) && !(is_stored && selection.was_saved(path) && is_stored(copy))) return std::nullopt;
    saves = true;
    return copy;
  };
  std::set<std::string> tables;
  const auto take_table = [&](std::string& tensor, const std::string& path) {
    tables.insert(tensor);
    tensor = copy_of(path, tensor, /*is_linear=*/false).value_or(tensor);
  };
  if (spec.encoder) take_table(spec.encoder->embedding, embedding_path(full_names, full_names.encoder.value()));
  take_table(spec.decoder.embedding, embedding_path(full_names, full_names.decoder));
  take_table(spec.head, std::string(kHeadModule));
  const Model model(base);
  for (const Parameter& parameter : model.parameters().parameters) {
    for (const Piece& piece : parameter.pieces) {
      if (!parameter.trains || !parameter.stack.empty() || tables.contains(piece.name)) continue;
      const std::string module = module_of(piece.name);
      const bool is_linear = linear_paths.contains(module);
      const auto copy = copy_of(is_linear               ? linear_paths.at(module)
                                : module == kHeadModule ? module
                                                        : path_of(module, base, full_names),
                                piece.name, is_linear);
      if (copy) adapter.copies[piece.name] = *copy;
    }
  }

  if (adapter.modules.empty()) {
    throw InputError("{}: target_modules selects none of the model's linear modules, whose names end in {}",
                     config.origin(), fmt::join(short_names, ", "));
  }
  // A stored adapter's files show what it has.
  if (selection.saves_any() && !saves && !config.has(kBaseNameKey))
    config.refuse("modules_to_save", "the model has no such module");
  spec.adapter = std::move(adapter);
  return spec;
}

std::set<std::string> names_of_targets(const Settings& config, const ModelSpec& spec) {
  std::set<std::string> names;
  for (const LinearModule& module : linear_modules(spec)) {
    if (!spec.adapter.value().modules.contains(module.name)) continue;
    if (!module.former_names) names.insert(last_part(module.name));
    if (module.former_names && targets_all_linear(config))
      names.insert(module.former_names->begin(), module.former_names->end());
  }
  return names;
}

std::vector<std::string> saved_modules(const Settings& config, const ModelSpec& adapted) {
  const Selection selection(config);
  std::vector<std::string> names = Setting(config, "modules_to_save").texts();
  for (const auto& entry : originals_of(adapted, adapted)) {
    if (!AdapterSpec::owns(entry.first)) continue;
    const std::string path = module_of(entry.first.substr(AdapterSpec::kPrefix.size()));
    if (!selection.is_saved(path) && std::ranges::count(names, path) == 0) names.push_back(path);
  }
  return names;
}

std::map<std::string, std::string> originals_of(const ModelSpec& adapted, const ModelSpec& base) {
  std::map<std::string, std::string> originals{{adapted.head, base.head},
                                               {adapted.decoder.embedding, base.decoder.embedding}};
  if (adapted.encoder) originals[adapted.encoder->embedding] = base.encoder.value().embedding;
  for (const auto& [original, copy] : adapted.adapter.value().copies) originals[copy] = original;
  return originals;
}

}  // namespace partita
