#include "io/swap_file.h"

#include <fcntl.h>
#include <liburing.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <mutex>

#include "core/error.h"
#include "core/progress.h"

namespace partita {
namespace {

class UnnamedFile {
 public:
  explicit UnnamedFile(const std::filesystem::path& folder) {
    std::string path = folder / "partita-XXXXXX";
    descriptor = mkostemp(path.data(), O_CLOEXEC);
    if (descriptor < 0) {
      throw InputError("cannot offload to nvme_path {}: {}; name a folder that exists and can be written",
                       folder.string(), std::strerror(errno));
    }
    unlink(path.c_str());
  }
  ~UnnamedFile() { close(descriptor); }
  UnnamedFile(const UnnamedFile&) = delete;
  UnnamedFile& operator=(const UnnamedFile&) = delete;

  int descriptor;
};

class Ring {
 public:
  explicit Ring(const DiskQueue& queue)
      : block_(round_up(std::clamp<int64_t>(queue.block_bytes, 1, 1 << 30), Disk::kAlignment)),
        depth_(std::clamp<int64_t>(queue.depth, 1, DiskQueue::kDeepest)) {
    if (const int status = io_uring_queue_init(depth_, &ring_, 0); status < 0) {
      throw InputError("offloading to nvme needs io_uring, which this system refuses ({}); allow it, or offload to cpu",
                       std::strerror(-status));
    }
  }
  ~Ring() { io_uring_queue_exit(&ring_); }
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;

  // Returns 0, or the first errno. Nothing is in flight afterwards.
  int transfer(int operation, int descriptor, int64_t offset, const std::byte* host, int64_t bytes) {
    const std::lock_guard lock(mutex_);
    const auto end_of_block = [&](int64_t start) { return std::min(bytes, (start / block_ + 1) * block_); };
    int64_t in_flight = 0;
    const auto request = [&](int64_t start) {
      io_uring_sqe* entry = io_uring_get_sqe(&ring_);
      io_uring_prep_rw(operation, entry, descriptor, host + start, end_of_block(start) - start, offset + start);
      entry->user_data = start;
      ++in_flight;
    };
    int failure = 0;
    for (int64_t next = 0;;) {
      for (; failure == 0 && next < bytes && in_flight < depth_; next += block_) request(next);
      if (in_flight == 0) return failure;
      const int status = io_uring_submit_and_wait(&ring_, 1);
      if (status < 0 && status != -EINTR) return -status;
      for (io_uring_cqe* done = nullptr; io_uring_peek_cqe(&ring_, &done) == 0; --in_flight) {
        const auto start = static_cast<int64_t>(done->user_data);
        const int moved = done->res;
        io_uring_cqe_seen(&ring_, done);
        note_progress();
        if (failure == 0 && moved <= 0) failure = moved < 0 ? -moved : EIO;
        if (failure == 0 && start + moved < end_of_block(start)) request(start + moved);
      }
    }
  }

 private:
  int64_t block_;
  int64_t depth_;
  std::mutex mutex_;
  io_uring ring_{};
};

class SwapFile final : public Disk {
 public:
  SwapFile(const std::filesystem::path& folder, int64_t bytes, const DiskQueue& queue)
      : folder_(folder), file_(folder), reads_(queue), writes_(queue) {
    // Asked first, since a reservation that fails fills the disk for a moment.
    const auto available = static_cast<int64_t>(std::filesystem::space(folder).available);
    if (const int failure = bytes > available ? ENOSPC : posix_fallocate(file_.descriptor, 0, bytes); failure != 0) {
      throw InputError(
          "cannot offload {:.1f} MiB to nvme_path {}, where {:.1f} MiB is free: {}; make room, or name "
          "another folder",
          static_cast<double>(bytes) / 0x1p20, folder_, static_cast<double>(available) / 0x1p20,
          std::strerror(failure));
    }
    // A file system without direct transfers declines, and keeps its page cache.
    fcntl(file_.descriptor, F_SETFL, O_DIRECT);
  }

  void read(Stream& stream, int64_t offset, std::byte* host, int64_t bytes) override {
    stream.call([=, this] { check(reads_.transfer(IORING_OP_READ, file_.descriptor, offset, host, bytes), "read"); });
  }
  void write(Stream& stream, int64_t offset, const std::byte* host, int64_t bytes) override {
    stream.call(
        [=, this] { check(writes_.transfer(IORING_OP_WRITE, file_.descriptor, offset, host, bytes), "write"); });
  }

 private:
  void check(int failure, const char* action) const {
    if (failure == 0) return;
    throw Error("cannot {} what is offloaded to nvme_path {}: {}", action, folder_, std::strerror(failure));
  }

  std::string folder_;
  UnnamedFile file_;
  Ring reads_;
  Ring writes_;
};

}  // namespace

std::unique_ptr<Disk> open_swap_file(const std::filesystem::path& folder, int64_t bytes, const DiskQueue& queue) {
  return std::make_unique<SwapFile>(folder, bytes, queue);
}

}  // namespace partita
