// chat: a conversation in the terminal. Earlier turns stay in the KV cache, as any prompt's beginning does.
#include <poll.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <thread>

#include "comm/agreement.h"
#include "comm/rank_log.h"
#include "core/progress.h"
#include "launcher/commands/console.h"
#include "runtime/data/row_reader.h"
#include "runtime/session/session.h"
#include "text/unicode.h"

namespace partita {
namespace {

constexpr int64_t kLongestAnswer = 2048;  // unless the job says otherwise
constexpr int64_t kFirstRoom = 4096;      // tokens
constexpr size_t kLongestLine = size_t{1} << 24;

// The lines of rank 0's standard input, on every rank. A user who is thinking has not stalled the job, and must not
// keep the other ranks spinning, so all of them look in turn and sleep.
class UserLines {
 public:
  explicit UserLines(World& world) : world_(world) {}

  // Nothing at the end of the input.
  std::optional<std::string> next() {
    while (true) {
      const auto [state, line] = world_.broadcast(world_.is_root() ? look() : std::pair{State::waiting, std::string()});
      if (state == State::too_long) throw Refusal("a line of input is longer than {} MiB", kLongestLine >> 20);
      if (state != State::waiting) return state == State::line ? std::optional(line) : std::nullopt;
      note_progress();
      std::this_thread::sleep_for(std::chrono::milliseconds(30));
    }
  }

 private:
  enum class State { waiting, line, ended, too_long };

  std::pair<State, std::string> look() {
    std::array<char, 65536> block{};
    size_t end = unread_.find('\n');
    for (pollfd input{STDIN_FILENO, POLLIN, 0}; end == std::string::npos && poll(&input, 1, 0) > 0;) {
      const ssize_t count = read(STDIN_FILENO, block.data(), block.size());
      if (count <= 0 && unread_.empty()) return {State::ended, ""};
      count > 0 ? unread_.append(block.data(), count) : unread_.append("\n");
      end = unread_.find('\n');
      if (unread_.size() > kLongestLine) return {State::too_long, ""};
    }
    if (end == std::string::npos) return {State::waiting, ""};
    std::string line = unread_.substr(0, end);
    unread_.erase(0, end + 1);
    if (line.ends_with('\r')) line.pop_back();
    return {State::line, std::move(line)};
  }

  World& world_;
  std::string unread_;
};

class Chat {
 public:
  explicit Chat(const Invocation& call)
      : world_(call.world), job_(call.job), session_(world_, job_, call.gpu, {.rows_may_come_later = true}) {
    // A turn that is never answered shows what is wrong with the model or the keys, before the user has typed.
    clear();
    const EvalSet first = read_turn("Hello");
    JobFacts facts = session_.checked().facts(JobFacts::Command::chat);
    facts.is_given_rows = true;
    first.add_to(facts);
    session_.open_logs(read_together(world_, [&] { return job_.output.output_dir.stated(); }));
    session_.notices().add(describe_no_effect(job_.without_effect(facts)));
    add_job_notices(world_, session_.checked(), session_.model(), session_.notices());
    session_.require_streaming(first);
    make_room(first);
  }

  void clear() {
    messages_ = Json::array();
    const auto system = read_together(world_, [&] { return job_.chat.system_prompt.stated(); });
    if (system) messages_.push_back({{"role", "system"}, {"content", *system}});
  }

  // A turn that is refused leaves the conversation as it was.
  void answer(const std::string& line) {
    const EvalSet set = read_turn(line);
    make_room(set);
    const int64_t before = prefilled_tokens();
    const Streamer print = [](int64_t /*row*/, const std::string& text) { print_result(text); };
    const Evaluation evaluation = session_.run_quietly(set, {}, print);
    const Generated& answer = evaluation.rows.front().sequences.front();
    messages_.push_back({{"role", "user"}, {"content", line}});
    messages_.push_back(
        {{"role", "assistant"}, {"content", session_.checked().folder.tokenizer->decode(answer.tokens)}});
    log_for_rank(fmt::format("the prompt has {} tokens, and {} were prefilled", set.data.examples.front().source.size(),
                             prefilled_tokens() - before));
    if (!world_.is_root()) return;
    print_result("\n");
    if (answer.state == RowState::full)
      print_note(fmt::format("the answer was cut after {} tokens", answer.tokens.size()));
  }

 private:
  EvalSet read_turn(const std::string& line) {
    if (find_invalid_utf8(line) != std::string_view::npos) throw Refusal("the line is not valid UTF-8");
    Json row{{"messages", messages_}};
    row["messages"].push_back({{"role", "user"}, {"content", line}});
    const DataRows rows(1, [&](int64_t /*index*/) { return row; });
    const JobOptions options{.evaluation = {.is_prediction = true},
                             .evaluation_rows = {given_rows("the conversation", rows)}};
    EvalSet set = std::move(session_.read_rows(job_, options).front());
    Example& example = set.data.examples.front();
    if (!set.settings.generation.value().max_length.is_stated) {
      example.max_new_tokens = std::clamp<int64_t>(most_positions() - std::ssize(example.source), 1, kLongestAnswer);
      session_.model().cut(set);
    }
    return set;
  }

  // A new plan drops the cache, so the room grows by doubling, as far as memory allows.
  void make_room(EvalSet set) {
    Example& example = set.data.examples.front();
    const auto needed =
        static_cast<uint64_t>(std::max(kFirstRoom, std::ssize(example.source) + example.max_new_tokens));
    const int64_t prompt =
        std::min(static_cast<int64_t>(std::bit_ceil(needed)), most_positions()) - example.max_new_tokens;
    if (prompt <= std::max(longest_prompt_, std::ssize(example.source))) return;
    example.source.resize(longest_prompt_ = prompt);
    try {
      session_.model().cut(set);
      session_.model().reserve_exactly(set);
    } catch (const Refusal&) {  // NOLINT(bugprone-empty-catch): each turn then asks for just what it needs
    }
  }

  int64_t most_positions() const { return partita::most_positions(session_.checked().folder.spec); }
  int64_t prefilled_tokens() {
    const Engine* engine = session_.model().existing_engine();
    return engine != nullptr ? engine->counts().prefilled_tokens : 0;
  }

  World& world_;
  const Job& job_;
  Session session_;
  Json messages_;
  int64_t longest_prompt_ = 0;  // that room was asked for
};

}  // namespace

int run_chat(const Invocation& call) {
  const bool is_root = call.world.is_root();
  Chat chat(call);
  UserLines lines(call.world);
  if (is_root) print_note("type a line for each turn; /clear starts again, and /exit or Ctrl-D ends the chat");
  int status = 0;
  while (true) {
    if (is_root) fmt::print(stderr, "> ");
    const std::optional<std::string> line = lines.next();
    if (!line || line == "/exit") break;
    try {
      if (line == "/clear") {
        chat.clear();
      } else if (line->find_first_not_of(" \t") != std::string::npos) {
        chat.answer(*line);
      }
    } catch (const Refusal& refusal) {
      if (is_root) print_error(refusal.what());
      status = 1;
    }
  }
  if (is_root) fmt::print(stderr, "\n");
  return status;
}

}  // namespace partita
