#include "io/secrets.h"

#include "core/printable.h"

namespace partita {

Json without_secrets(Json value) {
  if (value.is_string()) return mask_secrets(value.get_ref<const std::string&>());
  if (!value.is_structured()) return value;
  for (auto item = value.begin(); item != value.end();) {
    if (value.is_object() && names_secret(item.key())) {
      item = value.erase(item);
      continue;
    }
    // A template is code, in which `token` may be a variable.
    if (!value.is_object() || item.key() != "chat_template") *item = without_secrets(std::move(*item));
    ++item;
  }
  return value;
}

}  // namespace partita
