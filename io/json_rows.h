#pragma once

#include "io/row_files.h"

// Rows as JSON: objects one after another, on a line each or spread over many, or in one array.
namespace partita {

// Whether the file opens with an object's first key, or with an array and such an object.
bool opens_with_json_object(const RowFile& file);
// Whether it opens with any brace or bracket.
bool may_be_json(const RowFile& file);

// Visits the first `max_rows`, and returns how many empty ones were passed over. An array's texts are rows with the
// column "text". NaN, which Python writes for a missing value, is null.
int64_t for_each_json_row(const RowFile& file, int64_t max_rows, const RowVisitor& visit);

}  // namespace partita
