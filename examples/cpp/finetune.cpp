// Trains as a job file says, prints each evaluation's loss, and summarizes a text in at most twelve tokens.
// It runs alone, or as: partita launch --num_ranks 2 finetune configs/finetune.yaml
#include <partita/trainer.h>

#include <iostream>

int main(int count, char** arguments) try {
  if (count != 2) throw partita::BadInput("usage: finetune JOB");
  bool speaks = false;
  partita::TrainerOptions options;
  options.job_file = arguments[1];
  options.keys = {{"disable_tqdm", true}};
  options.callback = [&](const partita::TrainerEvent& event, partita::TrainerControl& /*control*/) {
    if (!speaks || event.kind != partita::TrainerEvent::Kind::evaluate) return;
    std::cout << "step " << event.step << ": eval_loss " << event.values["eval_loss"] << '\n';
  };
  partita::Trainer trainer(options);
  speaks = trainer.is_world_process_zero();
  trainer.train();

  partita::Call call;
  call.rows = partita::DataRows({"The library will open on Sundays from May, after a trial drew many more readers."});
  call.steering.stopping_criterion = [](int64_t /*row*/, std::span<const int32_t> ids) { return ids.size() > 12; };
  const partita::Json outputs = trainer.generate(call);
  if (speaks) std::cout << outputs[0]["prediction"].get<std::string>() << '\n';
} catch (const std::exception& error) {
  partita::end_other_ranks_too(error.what());
  std::cerr << error.what() << '\n';
  return 1;
}
