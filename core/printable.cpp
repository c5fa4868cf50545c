#include "core/printable.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cctype>

namespace partita {
namespace {

constexpr std::string_view kMask = "***";
constexpr std::string_view kValueEnds = " \t\r\n\"'&,;)]}\\";

bool is_alphanumeric(char letter) { return std::isalnum(static_cast<unsigned char>(letter)) != 0; }

bool is_in_name(char letter) { return is_alphanumeric(letter) || letter == '_'; }

// A token has a long run of letters and digits, which a name such as hf_cache_dir has not. Inside a word, as in
// rlhf_summarizationmodel, only a run of about a real token's length counts.
bool is_hub_token(std::string_view word) {
  const size_t start = std::min(word.find("hf_"), word.find("api_org_"));
  if (start == std::string_view::npos) return false;
  int run = 0;
  return std::ranges::any_of(word.substr(start), [&, shortest = start == 0 ? 16 : 30](char letter) {
    run = is_alphanumeric(letter) ? run + 1 : 0;
    return run >= shortest;
  });
}

// `rest` follows a URL's "://". Its user name may be a token too, so the two go together.
size_t size_of_credentials(std::string_view rest) {
  constexpr size_t kLongestUrl = 4096;
  rest = rest.substr(0, kLongestUrl);
  const std::string_view url = rest.substr(0, rest.find_first_of(" \t\r\n\""));
  const std::string_view host = url.substr(0, url.find('/'));
  // A slash that is not escaped cuts a password short, and leaves what is no port.
  const bool is_cut = host.find_first_not_of("0123456789", host.rfind(':') + 1) != std::string_view::npos &&
                      host.find(':') != std::string_view::npos;
  const size_t at = (is_cut ? url : host).rfind('@');
  return at == std::string_view::npos ? 0 : at;
}

}  // namespace

std::string printable(std::string_view text) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  std::string shown;
  for (int64_t at = 0, size = 0; at < std::ssize(text); at += std::max<int64_t>(size, 1)) {
    int32_t code = 0;
    size = utf8proc_iterate(bytes + at, std::ssize(text) - at, &code);
    if (size < 0 || (code < 0x20 && code != '\n' && code != '\t')) {
      shown += fmt::format("\\x{:02x}", bytes[at]);
    } else if ((code >= 0x7F && code < 0xA0) || (code >= 0x202A && code <= 0x202E) ||
               (code >= 0x2066 && code <= 0x2069)) {
      shown += fmt::format("\\u{:04x}", code);
    } else {
      shown += text.substr(at, size);
    }
  }
  return shown;
}

bool names_secret(std::string_view name) {
  static constexpr std::array kEndings{"auth_token", "hub_token",  "hf_token", "access_token", "api_token",
                                       "api_key",    "access_key", "password", "secret"};
  std::string lower(name);
  std::ranges::transform(lower, lower.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return lower == "token" || std::ranges::any_of(kEndings, [&](const char* ending) { return lower.ends_with(ending); });
}

std::string mask_secrets(std::string_view text) {
  std::string masked;
  while (!text.empty()) {
    const std::string_view word(text.begin(), std::ranges::find_if_not(text, is_in_name));
    const std::string_view rest = text.substr(word.size());
    size_t kept = std::max<size_t>(word.size(), 1);
    size_t hidden = 0;
    if (is_hub_token(word)) {
      kept = 0;
      hidden = word.size();
    } else if (rest.starts_with("://")) {
      kept = word.size() + 3;
      hidden = size_of_credentials(rest.substr(3));
    } else if ((rest.starts_with(':') || rest.starts_with('=')) && names_secret(word)) {
      kept = std::min(text.find_first_not_of("\\\"'", word.size() + 1), text.size());
      hidden = std::min(text.find_first_of(kValueEnds, kept), text.size()) - kept;
    }
    masked += text.substr(0, kept);
    if (hidden > 0) masked += kMask;
    text.remove_prefix(kept + hidden);
  }
  return masked;
}

}  // namespace partita
