#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "io/json.h"
#include "io/process.h"

namespace partita {

// What a chat template is given. Each part is as in transformers' apply_chat_template.
struct Conversation {  // NOLINT(bugprone-exception-escape): destroying a JSON value may allocate
  Json messages = Json::array();
  Json tools;                       // a list, or null
  Json variables = Json::object();  // chat_template_kwargs

  int64_t size() const { return static_cast<int64_t>(messages.size()); }
  bool is_assistants(int64_t message) const { return messages.at(message).at("role") == "assistant"; }
  // With its first `count` messages alone.
  Conversation start(int64_t count) const;
};

// Bytes of a text.
struct TextRange {
  size_t first = 0;
  size_t end = 0;
};

// A model's Jinja chat template. A folder is untrusted, so a Python process of its own renders it, in a sandbox and
// under limits. One starts whenever all are busy. Methods are thread-safe, and may throw InputError.
class ChatTemplate {
 public:
  static constexpr int kMostSeconds = 10;  // of processor time, for one text
  static constexpr int64_t kMostMemory = int64_t{1} << 30;
  static constexpr int64_t kMostAddedBytes = int64_t{1} << 24;

  struct Rendered {
    std::string text;
    std::optional<std::vector<TextRange>> marked;  // its {% generation %} blocks, if the template has any
  };

  // Those of a tokenizer's folder by name, as transformers finds them; empty if it has none. They are not checked.
  static Json sources_in(const std::filesystem::path& folder);

  // `variables` are those of every conversation, such as bos_token. `origin` is what errors call it.
  ChatTemplate(Json sources, Json variables, std::string origin);

  // With a `generation_prompt`, the text ends with the opening of an assistant's turn.
  Rendered render(const Conversation& conversation, bool generation_prompt) const;
  // The text up to the end of the last message's content, for a model to go on from.
  std::string render_unfinished(Conversation conversation) const;

  // The Jinja text that renders it.
  const std::string& source_for(const Conversation& conversation) const;
  // Whether its texts may depend on the day.
  bool reads_clock() const { return sources_.dump().find("strftime_now") != std::string::npos; }

 private:
  struct Renderer {
    std::unique_ptr<Coprocess> process;
    const std::string* source = nullptr;  // that it holds
  };

  Renderer take_renderer() const;

  Json sources_;
  Json variables_;
  std::string origin_;
  mutable std::mutex mutex_;
  mutable std::vector<Renderer> idle_;
};

}  // namespace partita
