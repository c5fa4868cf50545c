#include "io/pipes.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <condition_variable>
#include <cstring>
#include <iterator>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <sstream>
#include <thread>

#include "core/error.h"
#include "core/progress.h"
#include "io/config_file.h"
#include "io/secrets.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

// A question is "OFFSET MEBIBYTES PATH". An answer starts with one of these.
constexpr char kBytesFollow = 'B';
constexpr char kPipeHasEnded = 'E';
constexpr char kFailureFollows = 'F';

struct Pipe {
  std::mutex mutex;
  std::condition_variable ended;
  std::string bytes;
  bool has_ended = false;
  std::string failure;
};

// All but `pipes` is set before any pipe is read.
struct Holdings {
  std::mutex mutex;
  std::map<std::string, std::shared_ptr<Pipe>> pipes;
  std::optional<std::set<int>> own_descriptors;  // of a rank
  std::function<std::string(const std::string&)> ask;
  std::string refusal;
};

// Never destroyed, since a thread may still wait for a writer as the process ends.
Holdings& holdings() {
  static auto* const all = new Holdings;
  return *all;
}

std::optional<int> starters_descriptor(const fs::path& path) {
  const std::optional<std::set<int>>& own = holdings().own_descriptors;
  if (!own) return std::nullopt;
  if (path == "/dev/stdin") return STDIN_FILENO;
  if (path.parent_path() != "/dev/fd" && path.parent_path() != "/proc/self/fd") return std::nullopt;
  const std::string name = path.filename();
  int number = 0;
  if (std::from_chars(name.data(), name.data() + name.size(), number).ec != std::errc()) return std::nullopt;
  return own->contains(number) ? std::nullopt : std::optional(number);
}

// The same for every name of a pipe.
std::string identity_of(const fs::path& path) {
  if (const std::optional<int> descriptor = starters_descriptor(path)) return std::to_string(*descriptor);
  struct stat status {};
  return stat(path.c_str(), &status) == 0 ? fmt::format("{}:{}", status.st_dev, status.st_ino) : path.string();
}

// It is new if the caller is to fill it.
std::pair<std::shared_ptr<Pipe>, bool> find_pipe(const fs::path& path) {
  const std::lock_guard lock(holdings().mutex);
  const auto [place, is_new] = holdings().pipes.try_emplace(identity_of(path), std::make_shared<Pipe>());
  // Never closed, so that no later pipe gets this one's inode. It counts as no reader.
  if (std::error_code ignored; is_new && is_fifo(path, ignored)) open(path.c_str(), O_PATH | O_CLOEXEC);
  return {place->second, is_new};
}

using TakeBytes = std::function<void(std::string_view)>;

void read_here(const fs::path& path, const TakeBytes& take) {
  std::string place = path;
  if (const std::optional<int> handed = starters_descriptor(path)) {
    if (!holdings().refusal.empty()) throw InputError("cannot read {}: {}", path.string(), holdings().refusal);
    // mpirun passes standard input on to rank 0, and no other descriptor.
    if (*handed != STDIN_FILENO) place = fmt::format("/proc/{}/fd/{}", getppid(), *handed);
  }
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(place.c_str(), "re"), std::fclose);
  std::string block(size_t{1} << 16, '\0');
  // Unlike fread, this returns what a slow writer has given so far.
  for (ssize_t count = 0; file && (count = read(fileno(file.get()), block.data(), block.size())) >= 0;) {
    if (count == 0) return;
    take({block.data(), static_cast<size_t>(count)});
  }
  throw InputError("cannot read {}: {}", path.string(), std::strerror(errno));
}

void read_from_holder(const fs::path& path, const FileLimit& limit, const TakeBytes& take) {
  using namespace std::chrono_literals;
  for (size_t offset = 0;;) {
    const std::string answer =
        holdings().ask(fmt::format("{} {} {}", offset, limit.mebibytes, absolute(path).string()));
    if (answer.empty()) {
      std::this_thread::sleep_for(20ms);
      continue;
    }
    const std::string_view content = std::string_view(answer).substr(1);
    if (answer.front() == kPipeHasEnded) return;
    if (answer.front() == kFailureFollows) throw InputError("{}", content);
    take(content);
    offset += content.size();
  }
}

void fill(Pipe& pipe, const fs::path& path, const FileLimit& limit) {
  const auto take = [&](std::string_view bytes) {
    const std::lock_guard lock(pipe.mutex);
    limit.require_room(path, pipe.bytes.append(bytes).size());
    note_progress();
  };
  // A program's own descriptor is the same pipe on no other rank.
  const bool is_own = path.parent_path().filename() == "fd" && !starters_descriptor(path);
  std::string failure;
  try {
    holdings().ask && !is_own ? read_from_holder(path, limit, take) : read_here(path, take);
  } catch (const InputError& error) {
    failure = error.what();
  }
  const std::lock_guard lock(pipe.mutex);
  pipe.failure = std::move(failure);
  pipe.has_ended = true;
  pipe.ended.notify_all();
}

void refuse_secrets(const fs::path& path) {
  const Settings config = read_config_file(path);
  if (without_secrets(config.values()) == config.values()) return;
  throw InputError(
      "{} is a pipe and holds a secret, which would reach the other hosts unencrypted; leave the secret out, and log "
      "in "
      "on each host with `hf auth login`",
      path.string());
}

}  // namespace

bool is_pipe(const fs::path& path) {
  std::error_code ignored;
  return starters_descriptor(path) || is_fifo(path, ignored);
}

std::shared_ptr<const std::string> read_pipe(const fs::path& path, const FileLimit& limit) {
  const auto [pipe, is_new] = find_pipe(path);
  const Activity activity(fmt::format("while reading the pipe {}", path.string()));
  if (is_new) fill(*pipe, path, limit);
  std::unique_lock lock(pipe->mutex);
  pipe->ended.wait(lock, [&held = *pipe] { return held.has_ended; });
  if (pipe->failure.empty()) {
    limit.require_room(path, pipe->bytes.size());
    return {pipe, &pipe->bytes};
  }
  // Nothing is lost, as after Ctrl-C in a script, so it may be tried again.
  if (pipe->bytes.empty()) {
    const std::lock_guard all(holdings().mutex);
    holdings().pipes.erase(identity_of(path));
  }
  throw InputError("{}", pipe->failure);
}

std::string answer_about_pipe(const std::string& question, int64_t most_bytes, bool crosses_network) {
  std::istringstream words(question);
  size_t offset = 0;
  FileLimit limit{.may_be_pipe = true};
  (words >> offset >> limit.mebibytes).ignore();
  const fs::path path = std::string(std::istreambuf_iterator<char>(words), {});
  const auto [pipe, is_new] = find_pipe(path);
  if (is_new) std::thread([pipe = pipe, path, limit] { fill(*pipe, path, limit); }).detach();

  std::unique_lock lock(pipe->mutex);
  if (!pipe->failure.empty()) return kFailureFollows + pipe->failure;
  if (crosses_network && offset == 0 && limit.mebibytes == kUserSettings.mebibytes) {
    if (!pipe->has_ended) return "";
    lock.unlock();
    try {
      refuse_secrets(path);
    } catch (const InputError& error) {
      return kFailureFollows + std::string(error.what());
    }
  }
  if (offset < pipe->bytes.size()) return kBytesFollow + pipe->bytes.substr(offset, most_bytes);
  return pipe->has_ended ? std::string{kPipeHasEnded} : "";
}

void expect_starters_pipes() {
  std::set<int> descriptors;
  for (const auto& entry : fs::directory_iterator("/proc/self/fd"))
    descriptors.insert(std::stoi(entry.path().filename()));
  // The listing's own is closed by now.
  std::erase_if(descriptors, [](int each) { return each == STDIN_FILENO || fcntl(each, F_GETFD) < 0; });
  holdings().own_descriptors = std::move(descriptors);
}

void take_pipes_from(std::function<std::string(const std::string&)> ask) { holdings().ask = std::move(ask); }

void refuse_starters_pipes(std::string reason) { holdings().refusal = std::move(reason); }

}  // namespace partita
