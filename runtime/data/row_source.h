#pragma once

#include <functional>
#include <string>

#include "io/row_files.h"
#include "partita/types.h"
#include "runtime/job/job.h"

// Where a job's rows come from.
namespace partita {

enum class Split { train, validation, test };

enum class RowForm {
  typed,
  table,  // every value is text
  plain,  // there is only the column "text", whatever the job names
};

struct RowSource {
  std::string name;            // as errors quote it
  std::string key;             // what named it, which is the same on every host
  std::optional<Split> split;  // that it stands for; none for rows that a call brings
  RowForm form = RowForm::typed;
  // Visits the first `most` rows, and returns how many empty ones it passed over. With `verbatim`, a text file keeps
  // its blank lines and line breaks.
  std::function<int64_t(int64_t most, bool verbatim, const RowVisitor&)> read;
  bool is_held_out = false;        // of the training rows
  std::string remark;              // on a reading that the user should confirm
  bool is_named_dataset = false;   // from dataset_name or datasets
  std::string set_name;            // among several validation sets
  std::vector<std::string> files;  // whose bytes decide the rows; none for a pipe, a data set or a call's rows
};

// The key that limits how many of the split's rows are taken.
const IntegerKey& row_limit(const DataKeys& keys, Split split);

bool names_rows(const DataKeys& keys, Split split);
// The split's file or else that part of the data set. For the test split, a prompt comes before both. Of several
// validation files, it is the first.
RowSource open_rows(const Job& job, Split split);
// Each of those.
std::vector<RowSource> open_validation_files(const DataKeys& keys);
// The job's limit on a split's rows applies to them if they stand for one.
RowSource given_rows(const std::string& name, DataRows rows, std::optional<Split> split = {});

// As in transformers' language-modelling example, a job without validation rows evaluates on the first `percent` of
// its training rows, and trains on the rest.
RowSource open_rows_holding_out(const Job& job, Split split, double percent);

}  // namespace partita
