#pragma once

#include <string>

#include "runtime/data/row_source.h"

// Rows and row keys that mean something to transformers or TRL, and that would be misread here. Each function throws
// InputError for those.
namespace partita {

// Ranked answers, and answers that are labelled good or bad.
void refuse_preferences(const Settings& row);

// A row that is a message, or has a column of messages.
void refuse_conversation(const Settings& row, RowForm form);
void refuse_messages(const Settings& row, const std::string& column, RowForm form);

// Images, and what only a chat template takes.
void refuse_attachments(const Settings& row);

// For a key that nothing has read. Weights matter only if there is a loss.
void refuse_unapplied_key(const Settings& row, const std::string& key, bool has_loss);

}  // namespace partita
