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

}  // namespace

void tell_launcher(const LauncherNote& note) {
  static const auto* const launcher = [] {
    const char* address = std::getenv(kLauncherVariable);
    return new std::string(address != nullptr ? address : "");  // outlives the ranks
  }();
  const size_t space = launcher->find(' ');
  if (space == std::string::npos) return;
  const sockaddr_un address = abstract_address(launcher->substr(0, space));
  const std::string text = fmt::format("{} {} {} {}\n{}", launcher->substr(space + 1), static_cast<int>(note.kind),
                                       note.seconds, note.name, note.place);
  const int sender = open_datagram_socket();
  sendto(sender, text.data(), text.size(), MSG_NOSIGNAL, reinterpret_cast<const sockaddr*>(&address), sizeof(address));
  close(sender);
}

LauncherLine::LauncherLine()
    : name_("partita-" + random_word()), secret_(random_word()), socket_(open_datagram_socket()) {
  const sockaddr_un address = abstract_address(name_);
  if (bind(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0) {
    throw Error("cannot open a socket for the ranks: {}", std::strerror(errno));
  }
}

LauncherLine::~LauncherLine() { close(socket_); }

std::optional<LauncherNote> LauncherLine::receive(std::chrono::milliseconds patience) const {
  pollfd ready{socket_, POLLIN};
  if (poll(&ready, 1, static_cast<int>(patience.count())) <= 0) return std::nullopt;
  std::string text(1024, '\0');
  text.resize(std::max<ssize_t>(recv(socket_, text.data(), text.size(), 0), 0));
  std::istringstream words(text);
  std::string secret;
  int kind = 0;
  LauncherNote note;
  if (!(words >> secret >> kind >> note.seconds) || secret != secret_) return std::nullopt;
  note.kind = static_cast<LauncherNote::Kind>(kind);
  std::getline(words.ignore(), note.name);
  std::getline(words, note.place);
  return note;
}

}  // namespace partita
