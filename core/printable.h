#pragma once

#include <string>
#include <string_view>

// Text that came from a user, made safe to show. Each function leaves its own result unchanged.
namespace partita {

// Control characters but newline and tab, bidirectional overrides and bytes that are not UTF-8 become escapes, as
// \x1b and \u202e.
std::string printable(std::string_view text);

// Whether a key or an environment variable of this name holds a secret: hub_token does, and eos_token does not.
bool names_secret(std::string_view name);

// *** takes the place of a hub token, of the password of a URL, and of the value in token:VALUE or HF_TOKEN=VALUE.
std::string mask_secrets(std::string_view text);

// For every error, note and line of a log.
inline std::string as_message(std::string_view text) { return printable(mask_secrets(text)); }

}  // namespace partita
