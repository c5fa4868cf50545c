#pragma once

#include <optional>

#include "runtime/data/row_source.h"
#include "text/chat/chat_template.h"

// Rows that hold a conversation, in the forms that TRL reads. Each function throws InputError for a malformed one.
namespace partita {

struct ChatRow {
  Conversation conversation;
  std::optional<int64_t> prompt_turns;  // if it was a prompt and then its completion, which may be empty
};

class ChatRows {
 public:
  ChatRows(const DataKeys& keys, RowForm form);

  // Nothing, if the row is of another kind.
  std::optional<ChatRow> read(const Settings& row, bool has_loss) const;
  // A user's turn, and the assistant's if there is a target.
  ChatRow from_texts(const Settings& row, const std::string& source, const std::vector<std::string>& targets) const;

 private:
  std::optional<std::string> find_column(const Settings& row) const;
  Json read_value(const Settings& row, const std::string& column) const;
  Json read_turns(const Settings& row, const std::string& column, const char* role_of_a_text) const;
  Conversation with_options(const Settings& row, Json messages) const;

  const DataKeys& keys_;
  RowForm form_;
  Json variables_;
};

}  // namespace partita
