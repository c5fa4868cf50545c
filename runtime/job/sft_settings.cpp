#include "runtime/job/sft_settings.h"

#include "io/config_file.h"

namespace partita {
namespace {

void refuse_packing(const Job& job, std::string_view reason) {
  const SftKeys& keys = job.sft;
  for (const SwitchKey* key : {&keys.packing, &keys.eval_packing, &keys.shuffle_dataset}) {
    if (key->stated() == true && job.find(key->name()) == key) key->refuse(reason);
  }
}

void refuse_preparation(const Job& job, std::string_view reason) {
  const SftKeys& keys = job.sft;
  refuse_packing(job, reason);
  if (keys.truncation_mode.value() != keys.truncation_mode.by_default()) keys.truncation_mode.refuse(reason);
}

bool skips_preparation(const SftKeys& keys) {
  const Settings options = read_inline_config(keys.dataset_kwargs.setting());
  options.require_known({"skip_prepare_dataset"});
  return options.get<bool>("skip_prepare_dataset").value_or(false);
}

Packing read_packing(const Job& job, std::optional<int64_t> length) {
  using enum Packing::Strategy;
  const SftKeys& keys = job.sft;
  if (!length) keys.max_length.refuse("packing needs the length of a pack");
  if (job.data.block_size) job.data.block_size.refuse("packing is on too; keep one");
  const std::string_view name = keys.packing_strategy.value();
  const Packing::Strategy strategy = name == "bfd" ? best_fit : name == "bfd_split" ? best_fit_split : wrapped;
  return {strategy, length.value(), keys.dataset_num_proc.value()};
}

}  // namespace

std::optional<SftSettings> read_sft_settings(const Job& job, bool has_encoder, RowUse use) {
  const SftKeys& keys = job.sft;
  constexpr const char* kOnlySft = "only `partita sft` and SFTTrainer apply that; use one of them";
  if (!job.method.cuts_rows) {
    if (use == RowUse::training) refuse_preparation(job, kOnlySft);
    return std::nullopt;
  }
  if (is_dpo(job.method)) refuse_packing(job, kOnlySft);
  if (has_encoder) {
    refuse_preparation(job, "that needs a decoder-only model; leave it out");
    if (keys.max_length)
      keys.max_length.refuse("this model has an encoder; set max_source_length and max_target_length");
    return std::nullopt;
  }
  SftSettings settings;
  if (skips_preparation(keys)) return settings;
  if (keys.max_length || !keys.max_length.is_given()) settings.max_length = keys.max_length.value();
  if (use == RowUse::training && keys.shuffle_dataset.value()) settings.shuffle_seed = job.general.seed.value();
  const SwitchKey& packs = use == RowUse::validation && keys.eval_packing ? keys.eval_packing : keys.packing;
  if (use != RowUse::other && packs.value()) {
    settings.packing = read_packing(job, settings.max_length);
  } else {
    settings.keeps_end = keys.truncation_mode.value() == "keep_end";
  }
  return settings;
}

}  // namespace partita
