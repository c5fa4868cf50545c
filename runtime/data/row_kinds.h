#pragma once

#include <string>

#include "runtime/data/row_source.h"

// Rows and row keys that mean something to transformers or TRL, and that would be misread here. Each function throws
// InputError for those.
namespace partita {

// Ranked answers, and answers that are labelled good or bad.
void refuse_preferences(const Settings& row);

// Whether the column is a list of messages, or in a table spells one. This one does not throw.
bool holds_messages(const Settings& row, const std::string& column, RowForm form);

// A row that is a message, or has a column of messages that is not read as a conversation.
void refuse_conversation(const Settings& row, RowForm form);
void refuse_messages(const Settings& row, const std::string& column, RowForm form);

void refuse_images(const Settings& row);
// What only a chat template takes.
void refuse_template_options(const Settings& row);

// For a key that nothing has read. Weights matter only if there is a loss.
void refuse_unapplied_key(const Settings& row, const std::string& key, bool has_loss);

}  // namespace partita
