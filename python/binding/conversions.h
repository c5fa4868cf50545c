#pragma once

#include <nanobind/nanobind.h>

#include "partita/types.h"

// Between Python's objects and the library's. All need the GIL.
namespace partita::binding {

namespace nb = nanobind;

// Arrays and tensors become lists, and a value of any other kind, such as a path or a date, becomes its text.
Json to_json(nb::handle value);
nb::object from_json(const Json& value);

// `array` is a contiguous NumPy array of float32 or int64.
Array to_array(nb::handle array);
// None for an array without a shape.
nb::object from_array(Array array);

}  // namespace partita::binding
