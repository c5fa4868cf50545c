#include "runtime/job/offload_settings.h"

#include "runtime/job/config_section.h"

namespace partita {
namespace {

constexpr std::string_view kOffloadParamKeys = "buffer_count buffer_size device max_in_cpu nvme_path pin_memory";
constexpr std::string_view kOffloadOptimizerKeys = R"(
  buffer_count cpuadam_cores_perc device fast_init nvme_path pin_memory pipeline pipeline_read pipeline_write ratio
  super_offload)";
constexpr std::string_view kAioKeys =
    "block_size intra_op_parallelism overlap_events queue_depth single_submit thread_count use_gds";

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

}  // namespace

OffloadSettings read_offload_settings(const ConfigSection& config, const ConfigSection& zero) {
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

  config.mark_unread("aio");
  for (const std::string_view key : split_words("offload_param offload_optimizer cpu_offload cpu_offload_param "
                                                "cpu_offload_params cpu_offload_use_pin_memory")) {
    zero.mark_unread(key);
  }
  return settings;
}

}  // namespace partita
