#include "launcher/commands/verify/verifier.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/error.h"
#include "io/files.h"
#include "io/python.h"
#include "runtime/data/batching.h"

namespace partita {
namespace {

constexpr const char* kReferenceScript =
#include "reference_outputs.py.inc"
    ;

double distance(const std::vector<float>& ours, const float* theirs) {
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < ours.size(); ++i) {
    error += std::pow(double{ours[i]} - theirs[i], 2);
    size += std::pow(double{theirs[i]}, 2);
  }
  return error == 0 ? 0 : std::sqrt(error / size);
}

}  // namespace

std::vector<Output> collect_outputs(Engine& engine, const EvalSet& set) {
  const Model& model = engine.model();
  std::vector<Output> outputs;
  const auto append = [&](const std::string& name, const Tensor& tensor) {
    auto output = std::find_if(outputs.begin(), outputs.end(), [&](const Output& other) { return other.name == name; });
    if (output == outputs.end()) output = outputs.insert(output, {name});
    const std::vector<float> values = engine.device().read<float>(tensor);
    output->values.insert(output->values.end(), values.begin(), values.end());
  };

  for (const RowIndices& batch : set.batches) {
    if (model.encoder()) engine.encode(tokens_of(set.data.examples, batch, &Example::source), {}, append);
    const Logits all = engine.compute_logits(tokens_of(set.data.examples, batch, &Example::inputs), append);
    const Tensor& logits = all.values;
    for (int64_t row = 0; row < logits.rows; ++row) {
      append("logits", logits.slice_rows(row, 1).slice_cols(0, model.spec().stored_vocabulary));
    }
  }
  return outputs;
}

std::vector<double> compare_with_transformers(const std::vector<Output>& ours, const EvalSet& set,
                                              const std::filesystem::path& folder) {
  Json request{{"folder", folder.string()}};
  size_t count = 0;
  for (const Output& output : ours) {
    request["names"].push_back(output.name);
    count += output.values.size();
  }
  for (const RowIndices& batch : set.batches) {
    for (const int64_t index : batch) {
      request["rows"].push_back({set.data.examples[index].source, set.data.examples[index].inputs});
    }
  }
  const std::string bytes =
      run_python(kReferenceScript, {.input = request.dump()}, "transformers cannot run " + folder.string());
  if (bytes.size() != count * sizeof(float)) throw InputError("{} is a model of another shape", folder.string());
  std::vector<float> theirs(count);
  std::memcpy(theirs.data(), bytes.data(), bytes.size());

  std::vector<double> distances;
  const float* next = theirs.data();
  for (const Output& output : ours) {
    distances.push_back(distance(output.values, next));
    next += output.values.size();
  }
  return distances;
}

}  // namespace partita
