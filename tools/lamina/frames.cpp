// A frame is "FUNCTION (FILE:LINE)", with less where less is known.
#include "frames.hpp"

#include <algorithm>
#include <array>

namespace lamina::cli {
namespace {

constexpr std::array<std::string_view, 10> kLibraryFiles = {
    "site-packages/", "dist-packages/", "/lib/python3",    "/lib64/python3", "/torchinductor_",
    "<frozen ",       "<eval_with_key", "<another thread", ".so+0x",         ".so."};

// These loop over layers or parameters, which looks like a loop over steps.
constexpr std::array<std::string_view, 12> kModelFunctions = {
    "forward",     "backward", "_call_impl", "_wrapped_call_impl", "__init__",        "_apply",
    "_init_group", "load",     "load_file",  "load_state_dict",    "from_pretrained", "deepcopy"};

std::string_view function_of(std::string_view frame) { return frame.substr(0, frame.find(" (")); }

std::string_view place_of(std::string_view frame) {
  frame.remove_prefix(std::min(function_of(frame).size() + 2, frame.size()));
  return frame.substr(0, frame.rfind(')'));
}

bool is_pytorchs(const std::string& frame) {
  const std::string_view place = place_of(frame);
  return place.starts_with("torch/") || place.starts_with("<another thread") ||
         place.find("/torch/") != place.npos;
}

bool is_users(const std::string& frame) {
  const std::string_view place = place_of(frame);
  return !place.empty() && !is_pytorchs(frame) &&
         std::none_of(kLibraryFiles.begin(), kLibraryFiles.end(),
                      [&](std::string_view part) { return place.find(part) != place.npos; });
}

}  // namespace

std::string users_line(const traces::Stack& stack) {
  auto frame = std::find_if(stack.begin(), stack.end(), is_users);
  if (frame == stack.end()) frame = std::find_if_not(stack.begin(), stack.end(), is_pytorchs);
  if (frame != stack.end()) return *frame;
  return stack.empty() ? "" : stack.front();
}

std::string users_script(const traces::Stack& stack) {
  const auto frame = std::find_if(stack.rbegin(), stack.rend(), is_users);
  if (frame == stack.rend()) return "";
  const std::string_view file = place_of(*frame).substr(0, place_of(*frame).rfind(':'));
  return file.ends_with(".py") && !file.starts_with("...") ? std::string(file) : "";
}

std::span<const std::string> call_into_model(const traces::Stack& stack) {
  const auto call = std::find_if(stack.rbegin(), stack.rend(), [](const std::string& frame) {
    // Users also give this name to a whole step of their loop.
    if (function_of(frame) == "step")
      return place_of(frame).find("optim") != std::string_view::npos;
    // Everything in a forked worker runs inside multiprocessing's own `__init__`.
    if (place_of(frame).find("/multiprocessing/") != std::string_view::npos) return false;
    return std::count(kModelFunctions.begin(), kModelFunctions.end(), function_of(frame)) != 0;
  });
  if (call == stack.rend()) return {};
  return {std::prev(call.base()), stack.end()};
}

std::string shorten_frame(std::string_view frame, size_t most) {
  const std::string_view place = place_of(frame);
  if (frame.size() <= most || place.empty()) return traces::printable(frame, most);
  const std::string function = traces::printable(function_of(frame), most / 3);
  const size_t name = place.size() - (place.rfind('/') + 1);
  return function + " (" + traces::printable_end(place, std::max(most - function.size(), name)) +
         ")";
}

}  // namespace lamina::cli
