// evaluate, generate, train and run: the commands that train, evaluate or predict, or do several of those in turn.
#include <csignal>

#include "comm/agreement.h"
#include "launcher/commands/console.h"
#include "launcher/ranks/spawn.h"
#include "launcher/ranks/stop_signals.h"
#include "runtime/session/training_session.h"

namespace partita {
namespace {

struct Actions {
  JobFacts::Command command = JobFacts::Command::run;
  bool trains = false;
  bool evaluates = false;  // training also evaluates as its own keys say
  bool predicts = false;
};

std::string texts_of(const Json& row) {
  std::string texts;
  for (const Json& sequence : row.value("sequences", Json::array({row}))) {
    texts += sequence["prediction"].get<std::string>() + "\n";
  }
  return texts;
}

// After the text, so that it is the last thing on the screen.
void suggest_chat(const Json& row) {
  const bool is_blank = texts_of(row).find_first_not_of(" \n") == std::string::npos;
  print_note(fmt::format(
      "the model {} as plain text{}; to ask it as a user, pass --apply_chat_template, or run `partita chat`",
      is_blank ? "took the prompt" : "goes on from the prompt", is_blank ? ", and had nothing to add" : ""));
}

bool train(World& world, TrainingSession& training) {
  training.begin();
  catch_stop_signals();  // until here there was nothing to save, and a signal ended the job at once
  if (training.train(/*evaluates_at_end=*/true, stop_was_signalled)) return true;
  if (world.is_root()) {
    const std::filesystem::path saved = training.latest_checkpoint();
    print_note(fmt::format("stopped by a signal, and saved {}; carry on with --resume_from_checkpoint",
                           (std::filesystem::exists(saved) ? saved : saved.parent_path()).string()));
  }
  return false;
}

int run_actions(const Invocation& call, const Actions& actions) {
  World& world = call.world;
  const Job& job = call.job;
  const bool only_predicts = !actions.trains && !actions.evaluates;
  const bool is_one_prompt = only_predicts && job.data.prompt;
  std::optional<std::filesystem::path> folder;
  check_together(world, [&] {
    if (job.output.output_dir || !is_one_prompt) folder = job.output.output_dir.value();
  });
  const std::optional<FolderLock> lock = actions.trains ? OutputFolder::reserve(world, folder.value()) : std::nullopt;
  const auto options = [&](bool trains, bool predicts) {
    return JobOptions{.trains = trains,
                      .evaluation = {.is_prediction = predicts},
                      .follows_examples = actions.command == JobFacts::Command::run};
  };
  Session session(world, job, call.gpu, options(actions.trains, only_predicts));
  const EvalSets own = session.checked().evaluations();
  // Bad test rows are refused before training begins.
  std::optional<EvalSet> test;
  if (actions.predicts && !only_predicts) {
    session.model().require_room(
        test.emplace(std::move(session.read_rows(job, options(/*trains=*/false, /*predicts=*/true)).front())));
  }
  folder ? session.open_output(*folder) : session.open_logs(std::nullopt);
  if (actions.trains) session.begin_training();
  session.begin_results();
  JobFacts facts = session.checked().facts(actions.command);
  if (test) test->add_to(facts);
  session.notices().add(describe_no_effect(job.without_effect(facts)));
  add_job_notices(world, session.checked(), session.model(), session.notices());
  if (test) session.notices().add_rows(test->data);

  std::optional<TrainingSession> training;
  if (actions.trains && !train(world, training.emplace(session))) return kSignalled + SIGTERM;
  if (actions.evaluates && !actions.trains) session.evaluate(own, {.job = &job});
  if (actions.trains && actions.predicts) {
    session.write_results();  // a signal during the predictions then loses nothing else
    release_stop_signals();
  }
  if (actions.predicts) {
    session.evaluate(test ? EvalSets{&*test} : own,
                     {.job = &job, .shows_progress = !is_one_prompt, .is_logged = false});
  }
  const RunOutput& output = session.output();
  if (world.is_root())
    is_one_prompt ? print_result(texts_of(output.predictions().front())) : print_metrics(output.metrics());
  if (world.is_root() && is_one_prompt && session.checked().folder.chat_template && !job.data.apply_chat_template) {
    suggest_chat(output.predictions().front());
  }
  session.write_results();
  return 0;
}

}  // namespace

int run_evaluate(const Invocation& call) {
  return run_actions(call, {.command = JobFacts::Command::evaluate, .evaluates = true});
}

int run_generate(const Invocation& call) {
  return run_actions(call, {.command = JobFacts::Command::generate, .predicts = true});
}

int run_train(const Invocation& call) {
  return run_actions(call, {.command = JobFacts::Command::train, .trains = true});
}

int run_chosen_actions(const Invocation& call) {
  Actions actions;
  check_together(call.world, [&] {
    const GeneralKeys& keys = call.job.general;
    actions = {.trains = keys.do_train.value(), .evaluates = keys.do_eval.value(), .predicts = keys.do_predict.value()};
    if (actions.trains || actions.evaluates || actions.predicts) return;
    throw InputError("there is nothing to do; set do_train, do_eval or do_predict");
  });
  return run_actions(call, actions);
}

}  // namespace partita
