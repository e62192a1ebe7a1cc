// The extension module: its errors, and its functions on text.
#include <nanobind/stl/string.h>

#include "bindings.hpp"
#include "frames.h"

namespace lamina::python {
namespace {

const char* exception_name(lamina_status_t status) {
  switch (status) {
    case LAMINA_OUT_OF_MEMORY:
    case LAMINA_OUT_OF_HOST_MEMORY:
      return "OutOfMemoryError";
    case LAMINA_INVALID_ARGUMENT:
    case LAMINA_OUT_OF_RANGE:
    case LAMINA_NOT_FOUND:
      return "ArgumentError";
    case LAMINA_UNSUPPORTED:
    case LAMINA_UNAVAILABLE:
      return "UnsupportedError";
    default:
      return "Error";
  }
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object type =
        nb::module_::import_("lamina._errors").attr(exception_name(error.status()));
    PyErr_SetObject(type.ptr(), decoded(error.what()).ptr());
  }
}

const char* whole(const std::string& text) {
  if (text.find('\0') == std::string::npos) return text.c_str();
  throw Error(LAMINA_INVALID_ARGUMENT, "a size or a flag cannot contain a zero byte");
}

uint64_t parse_size(const std::string& text) {
  uint64_t bytes = 0;
  check(api().parse_size(whole(text), &bytes));
  return bytes;
}

uint32_t parse_flags(uint32_t set, const std::string& text) {
  uint32_t flags = 0;
  check(api().parse_flags(set, whole(text), &flags));
  return flags;
}

void lend_frames_until_exit() {
  api().stacks->set_source(&lamina_python_frames);
  nb::module_::import_("atexit").attr("register")(
      nb::cpp_function([] { api().stacks->set_source(nullptr); }));
}

}  // namespace

std::string flag_names(uint32_t set, uint32_t flags) {
  std::string text(api().format_flags(set, flags, nullptr, 0), '\0');
  api().format_flags(set, flags, text.data(), text.size() + 1);
  return text;
}

}  // namespace lamina::python

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro declares it
NB_MODULE(_core, module) {
  using namespace lamina;
  using namespace lamina::python;
  // Frameworks keep arrays, and so buffers, until the process ends.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(&translate);
  module.attr("MEMORY") = LAMINA_FLAGS_MEMORY;
  module.attr("USAGE") = LAMINA_FLAGS_USAGE;
  module.def("version", [] { return api().version; });
  module.def("api_address", [] { return reinterpret_cast<uintptr_t>(&api()); });
  module.def("check", &check, nb::arg("status"));
  module.def("parse_size", &parse_size, nb::arg("text"), "Reads a size such as '1.5gib'.");
  module.def("format_size", &format_size, nb::arg("size"));
  module.def("parse_flags", &parse_flags);
  module.def("format_flags", &flag_names);
  lend_frames_until_exit();
  bind_buffers(module);
  bind_chains(module);
  bind_findings(module);
}
