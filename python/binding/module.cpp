// partita._native. The library works without the GIL, and takes it only to call the user's functions. It borrows those
// and the rows, which python/partita keeps alive, so that the garbage collector sees every reference.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <chrono>

#include "partita/trainer.h"
#include "python/binding/conversions.h"

namespace partita::binding {
namespace {

using namespace nb::literals;

// A dict holds several sets, for the next.
std::optional<DataRows> rows_of(nb::handle rows) {
  if (rows.is_none() || nb::isinstance<nb::dict>(rows)) return std::nullopt;
  return DataRows(static_cast<int64_t>(nb::len(rows)), [rows](int64_t index) {
    const nb::gil_scoped_acquire gil;
    return to_json(rows[nb::int_(index)]);
  });
}

NamedRows sets_of(nb::handle rows) {
  NamedRows sets;
  if (!nb::isinstance<nb::dict>(rows)) return sets;
  for (const auto [name, set] : nb::borrow<nb::dict>(rows))
    sets.emplace_back(nb::cast<std::string>(name), rows_of(set).value());
  return sets;
}

nb::object ids_of(std::span<const int32_t> ids) {
  return from_array({{1, std::ssize(ids)}, std::vector<int64_t>(ids.begin(), ids.end())});
}

Steering steering_of(nb::handle processor, nb::handle criterion) {
  Steering steering;
  if (!processor.is_none()) {
    steering.logits_processor = [processor](int64_t row, std::span<const int32_t> ids, std::span<float> scores) {
      const nb::gil_scoped_acquire gil;
      const nb::object given = from_array({{1, std::ssize(scores)}, std::vector<float>(scores.begin(), scores.end())});
      const auto changed = std::get<std::vector<float>>(to_array(processor(row, ids_of(ids), given)).values);
      std::copy_n(changed.begin(), std::min(changed.size(), scores.size()), scores.begin());
    };
  }
  if (!criterion.is_none()) {
    steering.stopping_criterion = [criterion](int64_t row, std::span<const int32_t> ids) {
      const nb::gil_scoped_acquire gil;
      return nb::cast<bool>(criterion(row, ids_of(ids)));
    };
  }
  return steering;
}

// Python runs its signal handlers only while it has the GIL, which another thread may be slow to give up.
auto signal_checker() {
  return [due = std::make_shared<std::chrono::steady_clock::time_point>()] {
    if (std::chrono::steady_clock::now() < *due) return;
    const nb::gil_scoped_acquire gil;
    *due = std::chrono::steady_clock::now() + std::chrono::milliseconds(100);
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  };
}

TrainerCallback callback_of(nb::handle dispatch) {
  return [dispatch](const TrainerEvent& event, TrainerControl& control) {
    constexpr std::array kNames{"train_begin", "step_end", "epoch_end", "log",
                                "evaluate",    "predict",  "save",      "train_end"};
    const nb::gil_scoped_acquire gil;
    // A copy, which the callback may keep. It shares the original with any call that it makes.
    const TrainerControl before = control;
    const auto after = nb::cast<TrainerControl>(
        dispatch(kNames.at(static_cast<size_t>(event.kind)), event.step, event.max_steps, event.epoch,
                 event.best_metric, from_json(event.values), nb::cast(before, nb::rv_policy::copy)));
    for (const auto field : {&TrainerControl::should_log, &TrainerControl::should_evaluate,
                             &TrainerControl::should_save, &TrainerControl::should_training_stop}) {
      if (after.*field != before.*field) control.*field = after.*field;
    }
  };
}

// Each of `callers` is a RewardCaller of python/partita/_reward_calls.py.
std::vector<RewardFunction> rewards_of(nb::handle callers) {
  std::vector<RewardFunction> functions;
  for (const nb::handle caller : callers) {
    const auto method = [caller](const char* name) {
      return [=](const Json& arguments) {
        const nb::gil_scoped_acquire gil;
        return to_json(caller.attr(name)(from_json(arguments)));
      };
    };
    functions.push_back({nb::cast<std::string>(caller.attr("name")), method("call")});
    if (nb::cast<bool>(caller.attr("is_async"))) functions.back().start = method("start");
  }
  return functions;
}

template <typename Work>
auto without_gil(Work work) {
  const nb::gil_scoped_release release;
  return work();
}

void construct(Trainer* self, const std::string& method, nb::handle keys,
               const std::optional<std::filesystem::path>& job, nb::handle train_dataset, nb::handle eval_dataset,
               nb::handle compute_metrics, nb::handle preprocess, nb::handle rewards, nb::handle dispatch) {
  TrainerOptions options{.keys = to_json(keys),
                         .job_file = job.value_or(""),
                         .train_dataset = rows_of(train_dataset),
                         .eval_dataset = rows_of(eval_dataset),
                         .callback = callback_of(dispatch),
                         .poll = signal_checker(),
                         .eval_datasets = sets_of(eval_dataset),
                         .method = method,
                         .reward_funcs = rewards_of(rewards)};
  if (!compute_metrics.is_none()) {
    options.compute_metrics = [compute_metrics](const EvalPrediction& arrays) {
      const nb::gil_scoped_acquire gil;
      return to_json(
          compute_metrics(from_array(arrays.predictions), from_array(arrays.label_ids), arrays.compute_result));
    };
  }
  if (!preprocess.is_none()) {
    options.preprocess_logits_for_metrics = [preprocess](Array logits, Array labels) {
      const nb::gil_scoped_acquire gil;
      return to_array(preprocess(from_array(std::move(logits)), from_array(std::move(labels))));
    };
  }
  without_gil([&] { new (self) Trainer(std::move(options)); });
}

void construct_call(Call* self, nb::handle rows, nb::handle keys, nb::handle processor, nb::handle criterion,
                    std::optional<std::string> prefix, nb::handle streamer) {
  new (self) Call{rows_of(rows), to_json(keys), steering_of(processor, criterion), std::move(prefix)};
  self->named_rows = sets_of(rows);
  if (streamer.is_none()) return;
  self->streamer = [streamer](int64_t row, const std::string& text) {
    const nb::gil_scoped_acquire gil;
    streamer(row, text);
  };
}

nb::list list_arrays(std::vector<Array> arrays) {
  nb::list rows;
  for (Array& row : arrays) rows.append(from_array(std::move(row)));
  return rows;
}

void define_trainer(nb::class_<Trainer> trainer) {
  const auto no_gil = nb::call_guard<nb::gil_scoped_release>();
  trainer
      .def("__init__", construct, "method"_a, "keys"_a, "job"_a.none(), "train_dataset"_a.none(),
           "eval_dataset"_a.none(), "compute_metrics"_a.none(), "preprocess"_a.none(), "rewards"_a, "dispatch"_a)
      .def("train",
           [](Trainer& self, nb::handle keys) {
             return from_json(without_gil([&, given = to_json(keys)] { return self.train(given); }));
           })
      .def(
          "step",
          [](Trainer& self, nb::handle rows, std::optional<double> rate) {
            return from_json(without_gil([&, given = rows_of(rows)] { return self.step(given, rate); }));
          },
          "rows"_a.none(), "learning_rate"_a.none())
      .def("evaluate",
           [](Trainer& self, const Call& call) { return from_json(without_gil([&] { return self.evaluate(call); })); })
      .def("generate",
           [](Trainer& self, const Call& call) { return from_json(without_gil([&] { return self.generate(call); })); })
      .def("predict",
           [](Trainer& self, const Call& call) {
             Prediction result = without_gil([&] { return self.predict(call); });
             return nb::make_tuple(from_array(std::move(result.arrays.predictions)),
                                   from_array(std::move(result.arrays.label_ids)), from_json(result.metrics));
           })
      .def("logits",
           [](Trainer& self, const Call& call) { return list_arrays(without_gil([&] { return self.logits(call); })); })
      .def("logprobs", [](Trainer& self,
                          const Call& call) { return list_arrays(without_gil([&] { return self.logprobs(call); })); })
      .def("loglikelihood",
           [](Trainer& self, const Call& call) {
             nb::list rows;
             for (const Likelihood& row : without_gil([&] { return self.loglikelihood(call); }))
               rows.append(nb::make_tuple(row.log_probability, row.is_greedy));
             return rows;
           })
      .def(
          "save_model",
          [](Trainer& self, const std::optional<std::filesystem::path>& folder) {
            self.save_model(folder.value_or(""));
          },
          "folder"_a.none(), no_gil)
      .def("save_checkpoint", &Trainer::save_checkpoint, no_gil)
      .def("report", [](Trainer& self) { return from_json(without_gil([&] { return self.report(); })); })
      .def("log",
           [](Trainer& self, nb::handle values) { without_gil([&, given = to_json(values)] { self.log(given); }); })
      .def("encode", &Trainer::encode, no_gil)
      .def("encode_plain", &Trainer::encode_plain, no_gil)
      .def("apply_chat_template",
           [](const Trainer& self, nb::handle messages, bool opens_turn) {
             return without_gil([&, given = to_json(messages)] { return self.apply_chat_template(given, opens_turn); });
           })
      .def("describe_model",
           [](const Trainer& self) { return from_json(without_gil([&] { return self.describe_model(); })); })
      .def(
          "decode", [](const Trainer& self, const std::vector<int32_t>& ids) { return self.decode(ids); }, no_gil)
      .def("keys", [](const Trainer& self) { return from_json(without_gil([&] { return self.keys(); })); })
      .def_prop_ro("rank", &Trainer::rank)
      .def_prop_ro("ranks", &Trainer::ranks);
}

}  // namespace

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param)
  module.attr("version") = PARTITA_VERSION;
  const nb::exception<BadInput> bad_input(module, "InputError", PyExc_ValueError);
  const nb::exception<Diverged> diverged(module, "Diverged", PyExc_RuntimeError);
  module.def("end_other_ranks_too", end_other_ranks_too, nb::call_guard<nb::gil_scoped_release>());
  nb::class_<TrainerControl>(module, "TrainerControl")
      .def(nb::init<>())
      .def_rw("should_log", &TrainerControl::should_log)
      .def_rw("should_evaluate", &TrainerControl::should_evaluate)
      .def_rw("should_save", &TrainerControl::should_save)
      .def_rw("should_training_stop", &TrainerControl::should_training_stop);
  nb::class_<Call>(module, "Call")
      .def("__init__", construct_call, "rows"_a.none(), "keys"_a, "processor"_a.none(), "criterion"_a.none(),
           "prefix"_a.none(), "streamer"_a.none());
  define_trainer(nb::class_<Trainer>(module, "Trainer"));
  // A traceback or a notebook may hold a Trainer to the very end.
  nb::set_leak_warnings(false);
}

}  // namespace partita::binding
