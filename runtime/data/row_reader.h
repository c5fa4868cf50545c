#pragma once

#include "runtime/data/chat_examples.h"
#include "runtime/data/columns.h"
#include "runtime/data/example.h"
#include "runtime/job/generation_settings.h"
#include "runtime/job/languages.h"
#include "runtime/job/model_folder.h"
#include "runtime/job/sft_settings.h"

namespace partita {

// What a job's rows are for.
struct RowNeeds {
  const ModelSpec& spec;
  const Tokenizer* tokenizer = nullptr;  // without one, every row must hold ids
  const ChatTemplate* chat_template = nullptr;
  const GenerationSettings* generation = nullptr;  // null for the loss alone
  std::optional<int32_t> end_token;                // which closes a decoder-only model's completion
  bool targets = true;                             // otherwise they are optional
  bool last_word = false;
  bool trains = false;
  bool keeps_logits = false;
  bool scores_choices = false;                // a row may then fill the positions, and have its last label beyond them
  std::optional<int64_t> default_block_size;  // for text alone
  std::optional<SftSettings> sft;
  DataKind kind = DataKind::plain;
  bool takes_weights = false;
  std::string model_checksum;  // of all in the folder that shapes a row's ids
};

// All that depends on the model. The folder must outlive the result.
RowNeeds needs_of(const ModelFolder& folder);

// Turns a row of a data file into an example, whose labels are as transformers takes them.
class RowReader {
 public:
  struct Result {  // NOLINT(bugprone-exception-escape): destroying a JSON value may allocate
    Example example;
    bool has_target = false;
    bool has_completion = false;
    bool is_conversation = false;
    Json prompt_turns;  // of a conversation to generate from
    bool source_is_cut = false;
    bool target_is_cut = false;
    bool row_is_cut = false;  // to sft's max_length
    bool reaches_position_limit = false;
  };

  // Rows that will be joined into blocks, or divided, may have any length.
  RowReader(const DataKeys& keys, const RowNeeds& needs, RowForm form, bool joined);

  // A row whose texts have been found, but not tokenized.
  struct Begun {  // NOLINT(bugprone-exception-escape): the same
    Result result;
    std::optional<ChatRow> chat;
    bool holds_ids = false;
    std::string origin;
  };
  // For every row in order, since earlier ones decide the columns. It is quick.
  Begun begin(const Settings& row);
  // In any order, and on any thread.
  Result finish(Begun&& row) const;
  // For a caller that has made the reader with `joined`, and changed its example: cuts that to max_length, and returns
  // whether it was longer. The second throws InputError for one that is too long for the model.
  bool cut_row(Example& example, std::optional<int64_t> max_length) const;
  void check_lengths(const Example& example) const;
  const Columns& columns() const { return columns_; }
  // Which keys gave the ids of the rows so far. Empty if they had only the usual ones.
  const std::string& id_keys() const { return id_keys_; }

 private:
  void read_ids(const Settings& row, Result& result);
  void read_texts(const Settings& row, std::optional<ChatRow>& chat, Result& result);
  void read_conversation(const ChatRow& row, Result& result) const;
  void read_pair(const std::string& source, Result& result) const;
  void read_prompt(const std::string& prompt, Result& result) const;
  void add_completion(const std::string& prompt, const std::string& completion, Result& result) const;
  Tokenizer::Encoding encode_open(const std::string& text, std::optional<int64_t> limit = {}) const;
  TokenIds encode_closed(const std::string& text) const;
  void mark_last_word(const std::string& text, int64_t offset, Example& example, int64_t first = 0) const;

  const RowNeeds& needs_;
  Languages languages_;
  Columns columns_;
  ChatRows chat_rows_;
  ChatLoss loss_;
  bool applies_chat_template_;
  bool states_completion_only_;
  std::string id_keys_;
  bool joined_;
  bool tokenizer_closes_;  // it puts the end token after every text
  std::string prefix_;
  std::optional<int64_t> source_limit_;  // as the job states it, like the next
  std::optional<int64_t> target_limit_;
  std::optional<int64_t> row_limit_;
  int64_t default_source_limit_;  // with an encoder, like the next
  int64_t default_target_limit_;
};

// Sets the example's lengths of generation. Throws InputError if they cannot be met.
void limit_generation(Example& example, const GenerationSettings& settings, const ModelSpec& spec);

// Shifts labels as transformers takes them, so that each input is beside the token that should follow it.
void align_labels(Example& example, const ModelSpec& spec);

// Random tokens, with labels if `target_tokens` is not 0.
Example random_example(const ModelSpec& spec, uint64_t stream, int64_t source_tokens, int64_t target_tokens);

}  // namespace partita
