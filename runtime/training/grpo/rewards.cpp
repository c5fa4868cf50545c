#include "runtime/training/grpo/rewards.h"

#include <cmath>
#include <numeric>
#include <stdexcept>

#include "core/error.h"
#include "core/progress.h"

namespace partita {
namespace {

// Calls the functions for a run of prompts.
class RewardCalls {
 public:
  RewardCalls(const Sampled& sampled, const Moment& now, int64_t first, int64_t end)
      : sampled_(sampled), now_(now), first_(first), end_(end), arguments_(make_arguments()) {}

  void start(const RewardFunction& function) const {
    if (function.start) function.start(arguments_);
  }

  // {"rewards", "metrics", "extra"}, or {"error"} with the whole message, and "is_final" if no call can say more.
  Json call(const RewardFunction& function) const {
    Json result = call_once(function);
    if (!result.contains("error")) return result;
    // Its first row that fails alone shows the cause best.
    for (int64_t prompt = first_; !result.contains("is_final") && end_ - first_ > 1 && prompt < end_; ++prompt) {
      if (Json alone = RewardCalls(sampled_, now_, prompt, prompt + 1).call_once(function); alone.contains("error"))
        return alone;
    }
    return result;
  }

 private:
  Json make_arguments() const {
    // Every call gets the columns of the data's first row, even if its own rows lack one.
    Json arguments = sampled_.data.prompts.front().columns;
    for (int64_t prompt = first_; prompt < end_; ++prompt)
      arguments.update(sampled_.row_of(prompt * sampled_.group()).columns);
    for (Json& column : arguments) column = Json::array();
    Json own{{"prompts", Json::array()}, {"completions", Json::array()}, {"completion_ids", Json::array()}};
    for (int64_t index = first_ * sampled_.group(); index < end_ * sampled_.group(); ++index) {
      const PromptRow& row = sampled_.row_of(index);
      for (const auto& [name, column] : arguments.items()) column.push_back(row.columns.value(name, Json()));
      const Json text = sampled_.text_of(index);
      own["prompts"].push_back(row.prompt);
      own["completions"].push_back(row.is_conversation ? Json::array({{{"role", "assistant"}, {"content", text}}})
                                                       : text);
      own["completion_ids"].push_back(sampled_.completion(index).tokens);
    }
    own["trainer_state"] = {{"global_step", now_.steps}, {"max_steps", now_.total_steps}, {"epoch", now_.epochs}};
    arguments.update(own);
    return arguments;
  }

  std::string name_prompts(int64_t first, int64_t end) const {
    const RowIndices rows(sampled_.prompts.begin() + first, sampled_.prompts.begin() + end);
    return fmt::format("{} of {}", name_rows(sampled_.data.examples, rows), sampled_.data.key);
  }

  Json call_once(const RewardFunction& function) const {
    const auto failure = [&](const std::string& rows, std::string_view cause) {
      return Json{{"error", fmt::format("the reward function {} failed for {}: {}", function.name, rows, cause)}};
    };
    const std::string rows = name_prompts(first_, end_);
    Json result;
    // Any other exception, such as Python's KeyboardInterrupt, is not the function's own.
    try {
      const Activity activity(fmt::format("in the reward function {}, for {}", function.name, rows));
      const Polling polling;  // a function that spins has hung too
      result = function.call(arguments_);
    } catch (const std::runtime_error& error) {
      return failure(rows, error.what());
    } catch (const std::logic_error& error) {
      return failure(rows, error.what());
    }
    if (!result.is_object()) result = {{"rewards", std::move(result)}};
    if (result.contains("error")) {
      result.update(failure(rows, result["error"].get<std::string>()));
      return result;
    }

    const Json& rewards = result["rewards"];
    const int64_t count = (end_ - first_) * sampled_.group();
    if (!rewards.is_array()) return failure(rows, fmt::format("it returned {}, and not a list", quote(rewards)));
    if (std::ssize(rewards) != count)
      return failure(rows, fmt::format("it returned {} rewards for {} completions", rewards.size(), count));
    for (int64_t index = 0; index < count; ++index) {
      const Json& reward = rewards[index];
      if (reward.is_null() || (reward.is_number() && std::isfinite(reward.get<double>()))) continue;
      const int64_t prompt = first_ + index / sampled_.group();
      Json placed =
          failure(name_prompts(prompt, prompt + 1),
                  fmt::format("it returned {}, but a reward is a finite number, or None where it does not apply",
                              reward.is_number() ? fmt::format("{}", reward.get<double>()) : quote(reward)));
      placed["is_final"] = true;
      return placed;
    }
    return result;
  }

  const Sampled& sampled_;
  const Moment& now_;
  int64_t first_;
  int64_t end_;
  Json arguments_;
};

}  // namespace

Json Sampled::text_of(int64_t index) const {
  const TokenIds& tokens = completion(index).tokens;
  return tokenizer != nullptr ? Json(tokenizer->decode(tokens)) : Json(tokens);
}

Rewards compute_rewards(World& world, const std::vector<RewardFunction>& functions, const Sampled& sampled,
                        const Moment& now) {
  const Placement placement = world.placement();
  const auto first_of = [&](int64_t rank) { return ceil_div(rank * std::ssize(sampled.prompts), placement.size); };
  Json own = Json::array();  // a result for each function, up to one that fails
  if (const int64_t first = first_of(placement.rank), end = first_of(placement.rank + 1); first < end) {
    const RewardCalls calls(sampled, now, first, end);
    for (const RewardFunction& function : functions) calls.start(function);
    for (const RewardFunction& function : functions) {
      if (own.emplace_back(calls.call(function)).contains("error")) break;
    }
  }

  Rewards rewards{.extra = Json::array_t(sampled.size())};
  for (const RewardFunction& function : functions)
    rewards.columns.push_back({function.name, std::vector<double>(sampled.size(), NAN)});
  Measures logged;
  int64_t rank = 0;
  for (const Json& results : world.all_gather(std::move(own))) {
    const int64_t first = first_of(rank) * sampled.group();
    const int64_t count = first_of(++rank) * sampled.group() - first;
    for (size_t function = 0; function < results.size(); ++function) {
      const Json& result = results[function];
      if (result.contains("error")) throw Error("{}", result["error"].get<std::string>());
      for (int64_t i = 0; i < count; ++i) {
        if (const Json& reward = result["rewards"][i]; !reward.is_null())
          rewards.columns[function].values[first + i] = reward;
      }
      const Json metrics = result.value("metrics", Json::object());
      for (const auto& [name, values] : metrics.items()) {
        for (const Json& value : values) logged.add(name, value.is_number() ? value.get<double>() : NAN);
      }
      const Json extra = result.value("extra", Json::object());
      for (const auto& [name, values] : extra.items()) {
        for (int64_t i = 0; i < std::min(count, std::ssize(values)); ++i) rewards.extra[first + i][name] = values[i];
      }
    }
  }
  const Json means = logged.summary();
  for (const auto& [name, mean] : means.items()) rewards.measures.add(name, mean.is_null() ? NAN : mean.get<double>());
  return rewards;
}

}  // namespace partita
