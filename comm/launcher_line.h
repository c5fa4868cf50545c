#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>

// How ranks tell the launcher on their host what mpirun does not: datagrams to a socket that has no file.
namespace partita {

constexpr const char* kLauncherVariable = "PARTITA_LAUNCHER";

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

// It never waits, and does nothing if there is no launcher on this host.
void tell_launcher(const LauncherNote& note);

// Whether one is on this host.
bool has_launcher();

// Its answer, which is empty if none comes within a second.
constexpr size_t kLongestLauncherAnswer = size_t{1} << 17;
std::string ask_launcher(const std::string& question);

// The launcher's end.
class LauncherLine {
 public:
  using Answer = std::function<std::string(const std::string& question)>;

  explicit LauncherLine(Answer answer);
  ~LauncherLine();
  LauncherLine(const LauncherLine&) = delete;
  LauncherLine& operator=(const LauncherLine&) = delete;

  // For kLauncherVariable: the socket's name, and a secret, since any user may write to it.
  std::string address() const { return name_ + " " + secret_; }
  // A question has been answered when it is returned.
  std::optional<LauncherNote> receive(std::chrono::milliseconds patience) const;

 private:
  Answer answer_;
  std::string name_;
  std::string secret_;
  int socket_;
};

}  // namespace partita
