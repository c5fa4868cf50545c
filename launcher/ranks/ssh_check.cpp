#include "launcher/ranks/ssh_check.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
#include <future>

#include "core/error.h"
#include "io/process.h"
#include "runtime/job/slots.h"

namespace partita {
namespace {

constexpr int kNoFolder = 71;
constexpr int kNoProgram = 72;

std::string as_shell_word(const std::string& text) {
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? "'\\''" : std::string(1, letter);
  return word + "'";
}

std::string last_line_of(std::string text) {
  text.erase(text.find_last_not_of(" .\r\n") + 1);
  return text.substr(text.rfind('\n') + 1);
}

in_addr_t address_of(const sockaddr* socket) { return reinterpret_cast<const sockaddr_in*>(socket)->sin_addr.s_addr; }

void check_host(const Host& host, std::vector<std::string> ssh) {
  const std::string folder = std::filesystem::current_path();
  const std::string program = own_executable();
  // The script goes to sh's input, so the login shell may be any.
  const std::string script = fmt::format("cd {} || exit {}\ntest -x {} || exit {}\n", as_shell_word(folder), kNoFolder,
                                         as_shell_word(program), kNoProgram);
  ssh.insert(ssh.end(), {host.name, "sh"});
  const ProcessResult result = run_process({.arguments = std::move(ssh), .input = script, .joins_errors = true});
  if (result.status == kNoFolder) {
    throw InputError("the host {} has no folder {}; start from a folder that every host has", host.name, folder);
  }
  if (result.status == kNoProgram) {
    throw InputError("the host {} has no program {}; put Partita at that path on every host", host.name, program);
  }
  if (result.status != 0) {
    const std::string cause = last_line_of(result.output);
    throw InputError("cannot reach the host {0}: {1}; `ssh {0}` must work without a password, or pass --exclude {2}",
                     host.name, cause.empty() ? fmt::format("status {}", result.status) : cause, host.machine());
  }
}

}  // namespace

bool is_this_host(const Host& host) {
  if (names_this_host(host.machine())) return true;
  const addrinfo wanted{.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(std::string(host.machine()).c_str(), nullptr, &wanted, &found) != 0) return false;
  const in_addr_t address = address_of(found->ai_addr);
  freeaddrinfo(found);

  ifaddrs* interfaces = nullptr;
  if (getifaddrs(&interfaces) != 0) return false;
  bool is_own = false;
  for (const ifaddrs* each = interfaces; each != nullptr; each = each->ifa_next) {
    is_own |=
        each->ifa_addr != nullptr && each->ifa_addr->sa_family == AF_INET && address_of(each->ifa_addr) == address;
  }
  freeifaddrs(interfaces);
  return is_own;
}

void check_hosts(const std::vector<Host>& hosts, std::optional<int64_t> port) {
  std::vector<std::string> ssh{"ssh", "-oBatchMode=yes", "-oConnectTimeout=15"};
  if (port) ssh.push_back(fmt::format("-p{}", *port));
  constexpr size_t kAtOnce = 64;
  for (size_t first = 0; first < hosts.size(); first += kAtOnce) {
    std::vector<std::future<void>> checks;
    for (size_t i = first; i < std::min(first + kAtOnce, hosts.size()); ++i) {
      checks.push_back(std::async(std::launch::async, check_host, hosts[i], ssh));
    }
    for (std::future<void>& check : checks) check.get();
  }
}

}  // namespace partita
