#include "text/chat/chat_template.h"

#include <csignal>

#include "core/error.h"
#include "core/progress.h"
#include "io/files.h"
#include "io/python.h"
#include "text/unicode.h"

namespace partita {
namespace {

constexpr const char* kRenderScript =
#include "render_chat.py.inc"
    ;

// Many templates pass over a turn whose role they do not know, without a word.
void check_roles(const Conversation& conversation, const std::string& source) {
  for (int64_t turn = 0; turn < conversation.size(); ++turn) {
    const std::string role = conversation.messages[turn]["role"];
    const auto is_quoted = [&](char mark) { return source.find(mark + role + mark) != std::string::npos; };
    if (role == "system" || role == "user" || role == "assistant" || role == "tool" || is_quoted('"') ||
        is_quoted('\''))
      continue;
    throw InputError(
        "turn {} has the role {}, which the chat template does not name; the usual ones are system, user, assistant "
        "and tool",
        turn + 1, quote(role));
  }
}

}  // namespace

Conversation Conversation::start(int64_t count) const {
  return {Json(Json::array_t(messages.begin(), messages.begin() + count)), tools, variables};
}

// Template files replace what tokenizer_config.json holds, which is one template or a list of named ones. A
// multimodal model may have its template only in its processor's file.
Json ChatTemplate::sources_in(const std::filesystem::path& folder) {
  namespace fs = std::filesystem;
  Json sources = Json::object();
  if (const fs::path path = folder / "chat_template.jinja"; fs::exists(path)) sources["default"] = read_file(path);
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder / "additional_chat_templates", absent)) {
    if (entry.path().extension() == ".jinja") sources[entry.path().stem().string()] = read_file(entry.path());
  }
  if (!sources.empty()) return sources;

  Json stored;
  for (const char* file : {"tokenizer_config.json", "chat_template.json"}) {
    if (stored.is_null() && fs::exists(folder / file))
      stored = read_json_object(folder / file).value("chat_template", Json());
  }
  if (stored.is_object()) return stored;
  if (!stored.is_array()) return stored.is_null() ? sources : Json{{"default", stored}};
  for (Json& named : stored) {
    if (named.is_object() && named["name"].is_string()) sources[named["name"].get<std::string>()] = named["template"];
  }
  return sources;
}

ChatTemplate::ChatTemplate(Json sources, Json variables, std::string origin)
    : sources_(std::move(sources)), variables_(std::move(variables)), origin_(std::move(origin)) {}

const std::string& ChatTemplate::source_for(const Conversation& conversation) const {
  const char* name = !conversation.tools.is_null() && sources_.contains("tool_use") ? "tool_use" : "default";
  if (!sources_.contains(name))
    throw InputError("{} has several chat templates, and none is named default; choose one with chat_template_path",
                     origin_);
  const Json& source = sources_.at(name);
  if (!source.is_string() || find_invalid_utf8(source.get_ref<const std::string&>()) != std::string_view::npos)
    throw InputError("the chat template of {} is not UTF-8 text", origin_);
  return source.get_ref<const std::string&>();
}

ChatTemplate::Renderer ChatTemplate::take_renderer() const {
  const std::scoped_lock lock(mutex_);
  if (idle_.empty()) {
    const Command limits{{std::to_string(kMostSeconds), std::to_string(kMostMemory), std::to_string(kMostAddedBytes)}};
    return {std::make_unique<Coprocess>(python_command(kRenderScript, limits))};
  }
  Renderer last = std::move(idle_.back());
  idle_.pop_back();
  return last;
}

ChatTemplate::Rendered ChatTemplate::render(const Conversation& conversation, bool generation_prompt) const {
  Json request{{"variables", variables_}};
  Json& variables = request["variables"];
  variables["documents"] = nullptr;
  variables["tools"] = conversation.tools;
  variables.update(conversation.variables);
  variables["messages"] = conversation.messages;
  variables["add_generation_prompt"] = generation_prompt;
  const std::string& source = source_for(conversation);
  check_roles(conversation, source);

  Renderer renderer = take_renderer();
  if (std::exchange(renderer.source, &source) != &source) request["template"] = source;
  std::string line;
  try {
    line = request.dump();
  } catch (const Json::type_error&) {
    throw InputError("the conversation is not valid UTF-8");
  }
  const Activity activity(fmt::format("while waiting for the chat template of {}", origin_));
  const ProcessResult result = renderer.process->ask(line);
  const std::string failure = fmt::format("the chat template of {} fails", origin_);
  if (result.status != 0) {
    if (result.status == 128 + SIGPROF) throw InputError("{}: it takes more than {} seconds", failure, kMostSeconds);
    refuse_for_python(result, failure);
  }

  {
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(renderer));
  }
  Json answer = Json::parse(result.output);
  if (answer.contains("error")) throw InputError("{}: {}", failure, answer["error"].get<std::string>());
  Rendered rendered{answer["text"]};
  if (!answer.contains("marked")) return rendered;
  std::vector<TextRange>& marked = rendered.marked.emplace();
  for (const Json& range : answer["marked"]) marked.push_back({range[0], range[1]});
  return rendered;
}

// The tag shows where the content ends. If the template takes its space off, it would also trim the content.
std::string ChatTemplate::render_unfinished(Conversation conversation) const {
  constexpr std::string_view kTag = "END_OF_UNFINISHED_TURN";
  Json& content = conversation.messages.back()["content"];
  if (!content.is_string()) throw InputError("the last turn is to be continued, so its content must be a text");
  content = fmt::format("{}{} ", content.get<std::string>(), kTag);
  std::string text = render(conversation, /*generation_prompt=*/false).text;
  const size_t end = text.rfind(kTag);
  if (end == std::string::npos)
    throw InputError("the chat template of {} leaves out the turn to be continued", origin_);
  const bool trims = text.compare(end + kTag.size(), 1, " ") != 0;
  text.resize(end);
  if (trims) text.resize(text.find_last_not_of(" \t\r\n") + 1);
  return text;
}

}  // namespace partita
