#include "launcher/commands/plan/virtual_machine.h"

#include <sys/mman.h>

namespace partita {
namespace {

constexpr double kRoundTripSeconds = 20e-6;  // from a GPU's last kernel to the host's next one

}  // namespace

VirtualDevice::VirtualDevice(const Cluster& cluster)
    : is_gpu_(cluster.has_gpus),
      memory_(cluster.memory().device),
      copy_speed_(is_gpu_ ? cluster.host_link_bytes_per_second() : cluster.host_processor().memory_bytes / 2),
      compute_(&host_, copy_speed_),
      transfer_(&host_, copy_speed_) {}

Buffer VirtualDevice::run_allocate(int64_t bytes) {
  allocated_ += bytes;
  return allocate_host(bytes, /*pinned=*/false);
}

Buffer VirtualDevice::allocate_host(int64_t bytes, bool /*pinned*/) {
  const size_t length = std::max<int64_t>(bytes, 1);
  void* addresses = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (addresses == MAP_FAILED) throw Error("cannot reserve {} bytes of addresses", bytes);  // NOLINT(*-int-to-ptr)
  return {static_cast<std::byte*>(addresses), [length](std::byte* start) { munmap(start, length); }};
}

void VirtualDevice::download(void* host, const void* /*source*/, int64_t bytes) {
  compute().synchronize();
  if (is_gpu_) host_.spend(kRoundTripSeconds);
  const std::vector<float> ones(ceil_div(bytes, sizeof(float)), 1);
  std::copy_n(reinterpret_cast<const std::byte*>(ones.data()), bytes, static_cast<std::byte*>(host));
}

std::unique_ptr<Graph> VirtualDevice::capture(const std::function<void()>& /*work*/) {
  throw Error("a simulated device cannot capture graphs");
}

void VirtualDisk::move(Stream& stream, int64_t bytes) {
  static_cast<VirtualStream&>(stream).spend(static_cast<double>(bytes) / speed_);
  moved_ += bytes;
}

}  // namespace partita
