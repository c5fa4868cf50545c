#pragma once

#include <cmath>
#include <vector>

#include "runtime/job/task.h"

namespace partita {

// One for each label that counts in the workspace's batch, once the model has scored it.
inline std::vector<LogitSummary> read_summaries(Device& device, const Workspace& workspace) {
  return device.read<LogitSummary>(workspace->summaries.slice_rows(0, workspace->labelled_rows.rows));
}

// A label's cross-entropy, smoothed as by transformers' LabelSmoother.
inline double label_loss(const LogitSummary& summary, const Task& task) {
  const double smoothing = task.engine.label_smoothing;
  const double mean_logit = smoothing > 0 ? summary.total / static_cast<double>(task.model->spec().vocabulary) : 0;
  return summary.maximum - ((1 - smoothing) * summary.label_logit + smoothing * mean_logit) +
         std::log(double{summary.sum});
}

}  // namespace partita
