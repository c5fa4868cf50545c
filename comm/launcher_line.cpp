#include "comm/launcher_line.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <random>
#include <sstream>

#include "core/error.h"

namespace partita {
namespace {

int open_datagram_socket() { return socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); }

sockaddr_un abstract_address(const std::string& name) {
  sockaddr_un address{AF_UNIX};
  name.copy(address.sun_path + 1, sizeof(address.sun_path) - 1);
  return address;
}

std::string random_word() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

// kLauncherVariable's value.
const std::string& launchers_address() {
  static const auto* const address = [] {
    const char* value = std::getenv(kLauncherVariable);
    return new std::string(value != nullptr ? value : "");  // outlives the ranks
  }();
  return *address;
}

// `sender` then takes datagrams from the launcher alone.
void send_note(int sender, const LauncherNote& note) {
  const std::string& launcher = launchers_address();
  const size_t space = launcher.find(' ');
  const sockaddr_un address = abstract_address(launcher.substr(0, space));
  const std::string text = fmt::format("{} {} {} {}\n{}", launcher.substr(space + 1), static_cast<int>(note.kind),
                                       note.seconds, note.name, note.place);
  if (connect(sender, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0) return;
  send(sender, text.data(), text.size(), MSG_NOSIGNAL);
}

bool has_datagram(int socket, std::chrono::milliseconds patience) {
  pollfd ready{socket, POLLIN};
  return poll(&ready, 1, static_cast<int>(patience.count())) > 0;
}

}  // namespace

bool has_launcher() { return launchers_address().find(' ') != std::string::npos; }

void tell_launcher(const LauncherNote& note) {
  if (!has_launcher()) return;
  const int sender = open_datagram_socket();
  send_note(sender, note);
  close(sender);
}

std::string ask_launcher(const std::string& question) {
  const int asker = open_datagram_socket();
  const sockaddr_un unnamed{AF_UNIX};  // the system then chooses a name
  std::string answer;
  if (bind(asker, reinterpret_cast<const sockaddr*>(&unnamed), sizeof(unnamed.sun_family)) == 0) {
    send_note(asker, {.kind = LauncherNote::Kind::question, .place = question});
    answer.resize(has_datagram(asker, std::chrono::seconds(1)) ? kLongestLauncherAnswer : 0);
    answer.resize(std::max<ssize_t>(recv(asker, answer.data(), answer.size(), 0), 0));
  }
  close(asker);
  return answer;
}

LauncherLine::LauncherLine(Answer answer)
    : answer_(std::move(answer)),
      name_("partita-" + random_word()),
      secret_(random_word()),
      socket_(open_datagram_socket()) {
  const sockaddr_un address = abstract_address(name_);
  if (bind(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0) {
    throw Error("cannot open a socket for the ranks: {}", std::strerror(errno));
  }
}

LauncherLine::~LauncherLine() { close(socket_); }

std::optional<LauncherNote> LauncherLine::receive(std::chrono::milliseconds patience) const {
  if (!has_datagram(socket_, patience)) return std::nullopt;
  std::string text(8192, '\0');
  sockaddr_un address{};
  auto* const sender = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof(address);
  text.resize(std::max<ssize_t>(recvfrom(socket_, text.data(), text.size(), 0, sender, &length), 0));
  std::istringstream words(text);
  std::string secret;
  int kind = 0;
  LauncherNote note;
  if (!(words >> secret >> kind >> note.seconds) || secret != secret_) return std::nullopt;
  note.kind = static_cast<LauncherNote::Kind>(kind);
  std::getline(words.ignore(), note.name);
  std::getline(words, note.place, '\0');
  if (note.kind == LauncherNote::Kind::question) {
    const std::string answer = answer_(note.place);
    sendto(socket_, answer.data(), answer.size(), MSG_NOSIGNAL, sender, length);
  }
  return note;
}

}  // namespace partita
