#include "io/secrets.h"

#include "core/printable.h"

namespace partita {

Json without_secrets(Json value) {
  if (value.is_string()) return mask_secrets(value.get_ref<const std::string&>());
  if (value.is_array()) {
    for (Json& item : value) item = without_secrets(std::move(item));
  }
  if (!value.is_object()) return value;
  Json::object_t kept;  // appended to, since a look-up or an erasure takes linear time
  for (auto& [key, item] : value.get_ref<Json::object_t&>()) {
    if (names_secret(key)) continue;
    // A template is code, in which `token` may be a variable.
    kept.emplace_back(key, key == "chat_template" ? std::move(item) : without_secrets(std::move(item)));
  }
  return kept;
}

}  // namespace partita
