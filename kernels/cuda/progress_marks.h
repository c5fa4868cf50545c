#pragma once

#include "core/progress.h"
#include "kernels/cuda/queue.h"

namespace partita::cuda {

// Has the GPU note its own progress as it works through a queue, however far ahead the host is.
class ProgressMarks {
 public:
  ProgressMarks();
  ~ProgressMarks();
  ProgressMarks(const ProgressMarks&) = delete;
  ProgressMarks& operator=(const ProgressMarks&) = delete;

  // Only some calls enqueue a mark, since one delays the next kernel by microseconds, and none does during a capture.
  void pass(Queue& queue);

 private:
  ProgressMailbox mailbox_;
  void* flag_ = nullptr;  // as the GPU addresses it
  int64_t calls_ = 0;
};

}  // namespace partita::cuda
