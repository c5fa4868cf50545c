#pragma once

#include "core/device.h"
#include "kernels/cuda/queue.h"

namespace partita::cuda {

class CudaStream final : public Stream {
 public:
  explicit CudaStream(bool urgent);
  ~CudaStream() override;
  CudaStream(const CudaStream&) = delete;
  CudaStream& operator=(const CudaStream&) = delete;

  void record(Event& event) override;
  void wait(Event& event) override;
  void synchronize() override;

  Queue& queue() { return queue_; }

 private:
  Queue queue_;
};

// The calling thread's current GPU.
class CudaDevice final : public Device {
 public:
  explicit CudaDevice(std::string name) : name_(std::move(name)) {}

  std::string kind() const override { return "cuda"; }
  std::string name() const override { return name_; }
  MemoryInfo memory() const override;
  int64_t peak_memory_bytes() override { return peak_; }

  Buffer allocate(int64_t bytes) override;
  void upload(void* target, const void* host, int64_t bytes) override;
  void download(void* host, const void* source, int64_t bytes) override;

  CudaStream& compute() override { return compute_; }
  CudaStream& transfer() override { return transfer_; }
  std::unique_ptr<Event> make_event() override;

  bool supports_graphs() const override { return true; }
  std::unique_ptr<Graph> capture(const std::function<void()>& work) override;

 private:
  std::string name_;
  CudaStream compute_{/*urgent=*/false};
  CudaStream transfer_{/*urgent=*/true};  // a gather must not queue behind a long run of compute blocks
  int64_t allocated_ = 0;
  int64_t peak_ = 0;
};

}  // namespace partita::cuda
