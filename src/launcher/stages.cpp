// evaluate, generate, train and run: the commands that take a job through one or more stages.
#include <csignal>

#include "launcher/console.h"
#include "launcher/spawn.h"
#include "launcher/stop_signals.h"
#include "session/session.h"

namespace partita {
namespace {

struct Stages {
  bool trains = false;
  bool evaluates = false;  // training also evaluates as its own keys say
  bool predicts = false;
  bool follows_examples = false;
};

std::string texts_of(const Json& row) {
  std::string texts;
  for (const Json& sequence : row.value("sequences", Json::array({row}))) {
    texts += sequence["prediction"].get<std::string>() + "\n";
  }
  return texts;
}

// Until training first asks, there is nothing to save, and a signal ends the job at once.
bool is_preempted() {
  catch_stop_signals();
  return stop_was_signalled();
}

bool train(World& world, Session& session) {
  if (session.train(/*evaluates_at_end=*/true)) return true;
  if (world.is_root()) {
    const std::filesystem::path saved = session.latest_checkpoint();
    print_note(fmt::format("stopped by a signal, and saved {}; carry on with --resume_from_checkpoint",
                           (std::filesystem::exists(saved) ? saved : saved.parent_path()).string()));
  }
  return false;
}

int run_stages(const Invocation& call, const Stages& stages) {
  World& world = call.world;
  const LayeredSettings& job = call.job;
  const Purpose first = stages.trains ? Purpose::train : stages.evaluates ? Purpose::evaluate : Purpose::generate;
  const TaskInputs inputs{.follows_examples = stages.follows_examples};
  const bool is_one_prompt = first == Purpose::generate && job["prompt"];
  std::optional<std::filesystem::path> folder;
  check_together(world, [&] {
    if (job["output_dir"] || !is_one_prompt) folder = output_folder(job);
  });
  const std::optional<FolderLock> lock = stages.trains ? OutputFolder::reserve(world, folder.value()) : std::nullopt;
  Session session(world, job, call.gpu, first, inputs, {.is_preempted = is_preempted});
  ResidentModel& model = session.model();
  // Bad test rows are refused before training begins.
  const auto test =
      !stages.predicts || first == Purpose::generate ? model.own() : model.prepare(job, Purpose::generate, inputs);
  folder ? session.open_output(*folder) : session.open_logs(std::nullopt);
  stages.trains ? session.begin_training() : session.begin_results();
  session.notices().add(describe_unread(job.unread()));
  session.notices().add_model(model);
  session.notices().add_assignment(*test);

  if (stages.trains && !train(world, session)) return kSignalled + SIGTERM;
  if (stages.evaluates && !stages.trains) session.evaluate(model.own(), {.job = &job});
  if (stages.trains && stages.predicts) {
    session.write_results();  // a signal during the predictions then loses nothing else
    release_stop_signals();
  }
  if (stages.predicts) session.evaluate(test, {.job = &job, .shows_progress = !is_one_prompt, .is_prediction = true});
  const RunOutput& output = session.output();
  if (world.is_root()) print_result(is_one_prompt ? texts_of(output.predictions().front()) : as_text(output.metrics()));
  session.write_results();
  return 0;
}

}  // namespace

int run_evaluate(const Invocation& call) { return run_stages(call, {.evaluates = true}); }

int run_generate(const Invocation& call) { return run_stages(call, {.predicts = true}); }

int run_train(const Invocation& call) { return run_stages(call, {.trains = true}); }

int run_chosen_stages(const Invocation& call) {
  Stages stages;
  check_together(call.world, [&] {
    const auto does = [&](std::string_view key) { return call.job[key].flag().value_or(false); };
    stages = {does("do_train"), does("do_eval"), does("do_predict"), /*follows_examples=*/true};
    if (stages.trains || stages.evaluates || stages.predicts) return;
    throw InputError("there is nothing to do; set do_train, do_eval or do_predict");
  });
  return run_stages(call, stages);
}

}  // namespace partita
