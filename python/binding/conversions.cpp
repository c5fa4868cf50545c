#include "python/binding/conversions.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>

#include <memory>

#include "partita/trainer.h"

namespace partita::binding {
namespace {

constexpr int kDeepest = 64;

std::string text_of(nb::handle value) {
  const nb::str text(value);
  Py_ssize_t size = 0;
  const char* bytes = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (bytes == nullptr) throw nb::python_error();
  return {bytes, static_cast<size_t>(size)};
}

Json convert(nb::handle value, int depth) {
  if (depth > kDeepest) throw BadInput("a value is nested more than " + std::to_string(kDeepest) + " deep");
  if (value.is_none()) return nullptr;
  if (nb::isinstance<nb::bool_>(value)) return nb::cast<bool>(value);
  if (int64_t number = 0; PyLong_Check(value.ptr()))
    return nb::try_cast(value, number) ? Json(number) : Json(text_of(value));
  if (PyFloat_Check(value.ptr())) return nb::cast<double>(value);
  if (PyUnicode_CheckExact(value.ptr())) return text_of(value);
  if (nb::isinstance<nb::list>(value) || nb::isinstance<nb::tuple>(value)) {
    Json list = Json::array();
    for (const nb::handle item : value) list.push_back(convert(item, depth + 1));
    return list;
  }
  if (nb::hasattr(value, "tolist")) return convert(value.attr("tolist")(), depth + 1);
  if (nb::hasattr(value, "items")) {
    Json object = Json::object();
    for (const nb::handle pair : value.attr("items")()) object[text_of(pair[0])] = convert(pair[1], depth + 1);
    return object;
  }
  // An enumeration, as transformers has for strategies.
  return nb::hasattr(value, "_value_") ? convert(value.attr("_value_"), depth + 1) : Json(text_of(value));
}

}  // namespace

Json to_json(nb::handle value) { return convert(value, 0); }

nb::object from_json(const Json& value) {
  if (value.is_array()) {
    nb::list list;
    for (const Json& item : value) list.append(from_json(item));
    return list;
  }
  if (value.is_object()) {
    const nb::dict object;
    for (const auto& [key, item] : value.items()) object[nb::cast(key)] = from_json(item);
    return object;
  }
  if (value.is_string()) return nb::cast(value.get_ref<const std::string&>());
  if (value.is_boolean()) return nb::cast(value.get<bool>());
  if (value.is_number_integer()) return nb::cast(value.get<int64_t>());
  return value.is_number() ? nb::cast(value.get<double>()) : nb::none();
}

Array to_array(nb::handle array) {
  const auto view = nb::cast<nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>>(array);
  const auto copy = [&]<typename T>(const T* first) { return std::vector<T>(first, first + view.size()); };
  Array result{{view.shape_ptr(), view.shape_ptr() + view.ndim()}};
  if (view.dtype() == nb::dtype<float>()) {
    result.values = copy(static_cast<const float*>(view.data()));
  } else {
    result.values = copy(static_cast<const int64_t*>(view.data()));
  }
  return result;
}

nb::object from_array(Array array) {
  if (array.shape.empty()) return nb::none();
  const std::vector<size_t> shape(array.shape.begin(), array.shape.end());
  const auto hand_over = [&]<typename T>(std::vector<T>& values) {
    auto owned = std::make_unique<std::vector<T>>(std::move(values));
    T* const data = owned->data();
    const nb::capsule owner(owned.release(),
                            [](void* vector) noexcept { delete static_cast<std::vector<T>*>(vector); });
    return nb::cast(nb::ndarray<nb::numpy, T>(data, shape.size(), shape.data(), owner));
  };
  return std::visit(hand_over, array.values);
}

}  // namespace partita::binding
