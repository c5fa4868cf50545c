// A library for CUDA_INJECTION64_PATH. It writes a line for each kernel that the process runs to the file that
// KERNEL_TRACE names: start and end in nanoseconds, blocks, and the mangled name.
#include <cupti.h>

#include <cstdint>
#include <cstdlib>
#include <fstream>

namespace {

#if CUDA_VERSION >= 13000
using Kernel = CUpti_ActivityKernel10;
#else
using Kernel = CUpti_ActivityKernel9;
#endif

constexpr size_t kBufferBytes = size_t{64} << 20;

std::ofstream& trace() {
  static std::ofstream file(std::getenv("KERNEL_TRACE"));
  return file;
}

void lend_buffer(uint8_t** buffer, size_t* size, size_t* most_records) {
  *buffer = static_cast<uint8_t*>(std::malloc(kBufferBytes));
  *size = kBufferBytes;
  *most_records = 0;
}

void write_buffer(CUcontext /*context*/, uint32_t /*stream*/, uint8_t* buffer, size_t /*size*/, size_t used) {
  for (CUpti_Activity* record = nullptr; cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS;) {
    const auto& kernel = *reinterpret_cast<const Kernel*>(record);
    trace() << kernel.start << ' ' << kernel.end << ' ' << kernel.gridX * kernel.gridY * kernel.gridZ << ' '
            << kernel.name << '\n';
  }
  trace().flush();
  std::free(buffer);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): the name that CUDA calls
extern "C" int InitializeInjection() {
  trace();
  std::atexit([] { cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED); });
  return static_cast<int>(cuptiActivityRegisterCallbacks(lend_buffer, write_buffer) == CUPTI_SUCCESS &&
                          cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) == CUPTI_SUCCESS);
}
