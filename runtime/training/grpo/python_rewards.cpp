#include "runtime/training/grpo/python_rewards.h"

#include <memory>

#include "core/error.h"
#include "core/progress.h"
#include "io/python.h"

namespace partita {
namespace {

constexpr const char* kServerScript =
#include "serve_rewards.py.inc"
    ;
constexpr const char* kCallsModule =
#include "_reward_calls.py.inc"
    ;
constexpr const char* kRewardsModule =
#include "rewards.py.inc"
    ;

// An answer with "error" if the process has ended.
Json ask(Coprocess& server, const Json& request) {
  const ProcessResult result =
      server.ask(request.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace));
  if (result.status == 0) return Json::parse(result.output);
  return {{"error", fmt::format("its Python process ended with status {}", result.status)}, {"is_final", true}};
}

}  // namespace

std::vector<RewardFunction> load_rewards(const WordsKey& reward_funcs) {
  const std::vector<std::string> names = reward_funcs.value();
  if (names.empty()) reward_funcs.refuse_missing();
  const auto server = std::make_shared<Coprocess>(python_command(kServerScript, {{kRewardsModule, kCallsModule}}));
  std::vector<RewardFunction> functions;
  for (const std::string& name : names) {
    const Activity activity("while loading the reward function " + name);
    const Json loaded = ask(*server, {{"load", name}});
    if (loaded.contains("error"))
      reward_funcs.refuse(fmt::format("{} cannot be loaded: {}", quote(name), loaded["error"].get<std::string>()));
    const auto asking = [server, index = functions.size()](const char* action) {
      return [=](const Json& arguments) { return ask(*server, {{action, index}, {"arguments", arguments}}); };
    };
    functions.push_back({loaded.at("name"), asking("call")});
    if (loaded.at("is_async")) functions.back().start = asking("start");
  }
  return functions;
}

}  // namespace partita
