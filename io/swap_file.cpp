#include "io/swap_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <thread>
#include <vector>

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

// Each block is a request, and each thread has one in flight. Unlike io_uring, threads work in any container.
// `move(done, count)` is as pread. Returns 0, or an errno.
int transfer_in_blocks(const DiskQueue& queue, int64_t bytes, const auto& move) {
  const int64_t block = round_up(std::clamp<int64_t>(queue.block_bytes, 1, 1 << 30), Disk::kAlignment);
  std::atomic<int64_t> next = 0;
  std::atomic<int> failure = 0;
  const auto work = [&] {
    for (int64_t done = next.fetch_add(block); done < bytes; done = next.fetch_add(block)) {
      for (const int64_t end = std::min(done + block, bytes); done < end && failure == 0; note_progress()) {
        const int64_t moved = move(done, end - done);
        if (moved == 0 || (moved < 0 && errno != EINTR)) failure = moved < 0 ? errno : EIO;
        done += std::max<int64_t>(moved, 0);
      }
    }
  };
  std::vector<std::jthread> helpers;
  while (std::ssize(helpers) + 1 < std::min({queue.depth, DiskQueue::kDeepest, ceil_div(bytes, block)}))
    helpers.emplace_back(work);
  work();
  helpers.clear();
  return failure;
}

class SwapFile final : public Disk {
 public:
  SwapFile(const std::filesystem::path& folder, int64_t bytes, const DiskQueue& queue)
      : folder_(folder), file_(folder), queue_(queue) {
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
    enqueue(stream, "read", bytes, [=, this](int64_t done, int64_t count) {
      return pread(file_.descriptor, host + done, count, offset + done);
    });
  }
  void write(Stream& stream, int64_t offset, const std::byte* host, int64_t bytes) override {
    enqueue(stream, "write", bytes, [=, this](int64_t done, int64_t count) {
      return pwrite(file_.descriptor, host + done, count, offset + done);
    });
  }

 private:
  void enqueue(Stream& stream, const char* action, int64_t bytes, const auto& move) const {
    stream.call([=, this] { check(transfer_in_blocks(queue_, bytes, move), action); });
  }

  void check(int failure, const char* action) const {
    if (failure == 0) return;
    throw Error("cannot {} what is offloaded to nvme_path {}: {}", action, folder_, std::strerror(failure));
  }

  std::string folder_;
  UnnamedFile file_;
  DiskQueue queue_;
};

}  // namespace

std::unique_ptr<Disk> open_swap_file(const std::filesystem::path& folder, int64_t bytes, const DiskQueue& queue) {
  return std::make_unique<SwapFile>(folder, bytes, queue);
}

}  // namespace partita
