#pragma once

#include <array>
#include <regex>
#include <utility>

#include "io/table_rows.h"
#include "runtime/job/keys/data_keys.h"

namespace partita {

// Of the data sets that transformers' summarization example knows by name.
constexpr std::array<std::pair<const char*, const char*>, 11> kSummaryColumns{{{"article", "highlights"},
                                                                               {"article", "abstract"},
                                                                               {"article", "summary"},
                                                                               {"body", "summary"},
                                                                               {"description", "abstract"},
                                                                               {"dialogue", "summary"},
                                                                               {"document", "summary"},
                                                                               {"extract_text", "summary_text"},
                                                                               {"maintext", "description"},
                                                                               {"news_body", "news_title"},
                                                                               {"review_body", "review_title"}}};

// The most usual first.
inline constexpr std::array kPromptColumns{"prompt", "question", "instruction", "query", "problem"};
inline constexpr std::array kInputColumns{"input", "inputs", "input_text", "source_text"};
// They may also say where a row came from.
inline constexpr std::array kSourceColumns{"source", "src"};
// Those of transformers' examples and of TRL, which take them whatever else a row has.
inline constexpr std::array kStandardTargets{"summary", "target", "completion"};
inline constexpr std::array kAnswerColumns{"response", "answer",      "output",      "reply",
                                           "solution", "tgt",         "answers",     "outputs",
                                           "targets",  "output_text", "target_text", "response_text"};

// What a column's name says of it.
enum class ColumnRole {
  prompt,   // it asks for an answer
  context,  // it would belong in a prompt
  target,
  id,
  metadata,
  unknown,
};

ColumnRole role_of(const std::string& column);

// A column that holds a text, or a list of at least one.
std::vector<std::string> texts_in(const Settings& row, const std::string& column);

// The key of a language in `row`: its code or, as transformers' translation example reads "en_XX", the part before "_".
std::string language_key(const Settings& row, const std::string& code);
// Whether the row has its texts under languages, of which it may lack one. Either name may be absent.
bool is_translation(const Settings& row, const std::optional<std::string>& source,
                    const std::optional<std::string>& target);

bool is_list_of_texts(const Json& value);

// A column in a source_template.
const std::regex& placeholder();
std::vector<std::string> columns_in_template(const std::string& text);

// The columns that the job names, and then those that need no naming.
ColumnNames column_names(const DataKeys& keys);

// Visits each row with its columns spelled as in `names`, where the row has them in another letter case, or nested
// under a name such as "answers.text".
RowVisitor with_names(ColumnNames names, RowVisitor visit);

}  // namespace partita
