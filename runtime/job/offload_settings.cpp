#include "runtime/job/offload_settings.h"

#include <algorithm>

#include "runtime/job/config_section.h"
#include "runtime/job/deepspeed_keys.h"

namespace partita {
namespace {

void read_count(const Setting& setting, int64_t& count) { count = count_of(setting, count, count); }

// `old_switch` is how DeepSpeed once spelled the device "cpu".
void read_target(const ConfigSection& section, const Setting& old_switch, const Setting& old_pinning,
                 OffloadTarget& target) {
  using Device = OffloadTarget::Device;
  const bool is_switched_on = is_stated(old_switch) && old_switch.flag().value_or(false);
  const Setting device = section.stated("device");
  const std::string_view name = device.choice({"none", "cpu", "nvme"}).value_or(is_switched_on ? "cpu" : "none");
  if (is_switched_on && name != "cpu") old_switch.refuse(describe(device) + "; keep one");
  target.device = name == "nvme" ? Device::nvme : name == "cpu" ? Device::cpu : Device::none;
  target.nvme_path = section.stated("nvme_path").text().value_or("");
  if (target.device == Device::nvme && target.nvme_path.empty()) device.refuse("nvme_path is missing; name a folder");
  target.pins_memory = section.stated("pin_memory").flag().value_or(old_pinning.flag().value_or(target.pins_memory));
  read_count(section["buffer_count"], target.buffer_count);
}

Tier tier_of(const OffloadTarget& target) {
  using enum OffloadTarget::Device;
  return target.device == nvme ? Tier::disk : target.device == cpu ? Tier::host : Tier::device;
}

// Memory that the GPU copies is always pinned.
void mark_without_effect(const ConfigSection& section, const OffloadTarget& target) {
  if (tier_of(target) != Tier::disk) section.mark_unused("nvme_path buffer_count buffer_size");
  if (tier_of(target) == Tier::device) section.mark_unused("ratio");
  if (tier_of(target) == Tier::device || !target.pins_memory) section.mark_unused("pin_memory");
}

}  // namespace

OffloadSettings read_offload_settings(const ConfigSection& config, const ConfigSection& zero, int stage, bool trains) {
  OffloadSettings settings;
  const Setting old_pinning = zero.stated("cpu_offload_use_pin_memory");

  const ConfigSection& parameters = zero.section("offload_param", kOffloadParamKeys);
  read_target(parameters, zero.any_of({"cpu_offload_param", "cpu_offload_params"}), old_pinning, settings.parameters);
  read_count(parameters["buffer_size"], settings.buffer_size);
  read_count(parameters["max_in_cpu"], settings.max_in_cpu);

  const ConfigSection& optimizer = zero.section("offload_optimizer", kOffloadOptimizerKeys);
  read_target(optimizer, zero["cpu_offload"], old_pinning, settings.optimizer);
  settings.optimizer_share = optimizer.stated("ratio").number(0, 1).value_or(settings.optimizer_share);

  const ConfigSection& aio = config.section("aio", kAioKeys);
  read_count(aio["block_size"], settings.block_bytes);
  read_count(aio["queue_depth"], settings.queue_depth);
  read_count(aio.any_of({"intra_op_parallelism", "thread_count"}), settings.io_threads);

  read_count(zero["sub_group_size"], settings.sub_group_size);

  if (stage < 3) {
    settings.parameters.device = OffloadTarget::Device::none;
    zero.mark_unused("offload_param cpu_offload_param cpu_offload_params");
  }
  if (stage < 1 || !trains) {
    settings.optimizer.device = OffloadTarget::Device::none;
    zero.mark_unused("offload_optimizer cpu_offload");
  }
  mark_without_effect(parameters, settings.parameters);
  mark_without_effect(optimizer, settings.optimizer);
  parameters.mark_unused("max_in_cpu");
  if (old_pinning.flag() == false) zero.mark_unused("cpu_offload_use_pin_memory");
  if (tier_of(settings.optimizer) == Tier::device) zero.mark_unused("sub_group_size");
  if (tier_of(settings.parameters) != Tier::disk && tier_of(settings.optimizer) != Tier::disk)
    config.mark_unused("aio");
  return settings;
}

Offload OffloadSettings::for_layout(DType dtype) const {
  constexpr int64_t kBlockValues = Disk::kAlignment / 2;  // of the narrowest type
  const auto at_most = [](int64_t& value, int64_t bound) { value = std::clamp<int64_t>(bound, 1, value); };
  Offload offload{tier_of(parameters), optimizer_share > 0 ? tier_of(optimizer) : Tier::device, optimizer_share};
  if (offload.weights == Tier::disk) {
    at_most(offload.buffer_bytes, std::min(buffer_size, offload.buffer_bytes) * size_of(dtype));
    at_most(offload.buffer_count, parameters.buffer_count);
  }
  if (offload.optimizer == Tier::disk) at_most(offload.piece_count, optimizer.buffer_count);
  if (offload.optimizer != Tier::device) at_most(offload.piece_values, sub_group_size);
  offload.buffer_bytes = round_up(offload.buffer_bytes, Disk::kAlignment);
  offload.piece_values = round_up(offload.piece_values, kBlockValues);
  return offload;
}

DiskQueue OffloadSettings::disk_queue() const {
  return {block_bytes, std::min(queue_depth, DiskQueue::kDeepest) * std::min(io_threads, DiskQueue::kDeepest)};
}

}  // namespace partita
