#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>

// A side channel between the launcher and the ranks on its host, for what mpirun does not report. It carries datagrams
// over a Unix socket that has no file.
namespace partita {

constexpr const char* kLauncherVariable = "PARTITA_LAUNCHER";

// One message from a rank to the launcher.
struct LauncherNote {
  enum class Kind {
    begun,
    silence,  // of another rank, which is thus the likeliest to have been killed
    failed,   // and the message is given
    finished,
    alive,     // rank 0, which says so again within `seconds` unless that is 0
    question,  // in `place`
  };

  Kind kind = Kind::begun;
  double seconds = 0;  // of silence, like the rank's name and its last place
  std::string name;
  std::string place;
};

// Sends a note without waiting. It does nothing if there is no launcher on this host.
void tell_launcher(const LauncherNote& note);

// Whether a launcher is on this host.
bool has_launcher();

// ask_launcher returns the launcher's answer, which is empty if none comes within a second.
constexpr size_t kLongestLauncherAnswer = size_t{1} << 17;
std::string ask_launcher(const std::string& question);

// The launcher's end of the channel.
class LauncherLine {
 public:
  using Answer = std::function<std::string(const std::string& question)>;

  explicit LauncherLine(Answer answer);
  ~LauncherLine();
  LauncherLine(const LauncherLine&) = delete;
  LauncherLine& operator=(const LauncherLine&) = delete;

  // For kLauncherVariable: the socket's name, and a secret, since any user may write to it.
  std::string address() const { return name_ + " " + secret_; }
  // The next note, or none if `patience` passes first. A question has been answered when it is returned.
  std::optional<LauncherNote> receive(std::chrono::milliseconds patience) const;

 private:
  Answer answer_;
  std::string name_;
  std::string secret_;
  int socket_;
};

}  // namespace partita
