// A report as one HTML page: the files in page/, the chart library, and the data as JSON.
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "json.hpp"
#include "page_assets.hpp"
#include "report.hpp"

namespace lamina::cli {
namespace {

// Shares of the page's 5 MB: a point takes up to 14 bytes for each line, and a stretch about 36.
constexpr size_t kTimelineValues = 80'000;
constexpr size_t kStretches = 60'000;
constexpr size_t kStackBytes = 600'000;
constexpr size_t kEvenMoments = 16;

[[noreturn]] void cannot_write(const std::string& path, int error) {
  throw Error(LAMINA_INVALID_ARGUMENT, "cannot write ", path, ": ", std::strerror(error));
}

// Every release has begun its pages so.
bool is_one_of_our_pages(const std::string& path) {
  std::string head(1024, '\0');
  std::ifstream(path, std::ios::binary).read(head.data(), std::ssize(head));
  return head.starts_with("<!doctype html>") &&
         head.find("<title>Lamina replay</title>") != head.npos;
}

// An empty file, a pipe or a device has nothing to lose.
void refuse_to_replace_other_files(const std::string& path) {
  if (!std::filesystem::is_regular_file(path) || std::filesystem::is_empty(path) ||
      is_one_of_our_pages(path)) {
    return;
  }
  throw Error(LAMINA_ALREADY_EXISTS, "--html would overwrite ", traces::printable_end(path, 400),
              ", which is not one of lamina's pages; put the page's name after --html, as in "
              "--html memory.html");
}

Json map_to_json(const AddressMap& map) {
  // Flat, four numbers a stretch. The first is the gap since the last stretch, or null.
  Json numbers = Json::array();
  uint64_t end = 0;
  for (const Stretch& stretch : map.stretches) {
    const bool placed = stretch.address != 0;
    numbers.push_back(placed ? Json(static_cast<int64_t>(stretch.address - end)) : Json());
    numbers.push_back(stretch.size);
    numbers.push_back(stretch.size - stretch.live_bytes);
    numbers.push_back(stretch.live_blocks);
    if (placed) end = stretch.address + stretch.size;
  }
  return {{"largest_free_range_bytes", map.largest_free_range}, {"stretches", numbers}};
}

// Drops outer frames until the stack's text fits.
void shorten(Json& stack, size_t bytes) {
  while (stack.size() > 1 && to_text(stack, -1).size() > bytes) stack.erase(stack.size() - 1);
}

Json file_to_page(const Report& report, const FileReport& file) {
  Json out = file_to_json(report, file);
  for (Json& share : out["stacks_at_peak"]) {
    shorten(share["stack"], kStackBytes / report.files.size() / file.stacks_at_peak.size());
  }
  out["events_per_point"] = file.observation.events_per_point;
  out["live"] = file.profile.live;
  out["reserved"] = file.profile.reserved;
  out["opening_event"] = file.opening_moment;
  out["map_events"] = file.observation.map_moments;
  out["live_at_maps"] = file.profile.live_at_maps;
  out["classes"] = Json::array();
  for (const auto& [where, tally] : file.profile.classes) {
    out["classes"].push_back(Json{where.first, where.second, tally.blocks, tally.bytes_at_peak});
  }
  for (size_t i = 0; i < file.chains.size(); ++i) {
    Json& chain = out["chains"][i];
    chain["footprint"] = file.chains[i].timeline;
    chain["maps"] = Json::array();
    for (const AddressMap& map : file.chains[i].maps) chain["maps"].push_back(map_to_json(map));
    if (!file.chains[i].first_failure) continue;
    for (Json& block : chain["first_failure"]["largest_live_blocks"]) shorten(block["stack"], 0);
  }
  return out;
}

// With no '<' in it, nothing in the data can end its script element.
std::string data_text(const Report& report) {
  Json data = {{"recommendation", recommendation(report)},
               {"recommended", or_null(report.recommended)},
               {"capacity_bytes", or_null(report.capacity)}};
  for (const FileReport& file : report.files) data["traces"].push_back(file_to_page(report, file));
  std::string text;
  for (const char character : to_text(data, -1)) {
    character == '<' ? text += "\\u003c" : text += character;
  }
  return text;
}

}  // namespace

void check_page_path(const std::string& path) {
  if (kChartLibrary.empty()) {
    throw Error(LAMINA_UNAVAILABLE,
                "--html needs the chart library dygraphs, which was missing when lamina was built; "
                "install libjs-dygraphs and build again, or give pip "
                "-Ccmake.define.LAMINA_DOWNLOAD_DYGRAPHS=ON");
  }
  if (std::filesystem::is_directory(path)) cannot_write(path, EISDIR);
  refuse_to_replace_other_files(path);
  const std::filesystem::path target = std::filesystem::absolute(path);
  if (access((exists(target) ? target : target.parent_path()).c_str(), W_OK) != 0) {
    cannot_write(path, errno);
  }
}

Observation plan_observation(const Trace& trace, Moment opening_moment, size_t file_count,
                             size_t chain_count) {
  const Moment end = trace.events.size();
  const size_t points = std::max<size_t>(kTimelineValues / file_count / (chain_count + 2), 16);
  Observation plan{.events_per_point = end / points + 1,
                   .map_moments = {trace.peak_moment, opening_moment}};
  const size_t even_moments = kEvenMoments / file_count;
  for (size_t i = 1; i <= even_moments; ++i) plan.map_moments.push_back(end * i / even_moments);
  std::vector<Moment>& moments = plan.map_moments;
  std::sort(moments.begin(), moments.end());
  moments.erase(std::unique(moments.begin(), moments.end()), moments.end());
  plan.stretches_per_map = kStretches / file_count / chain_count / moments.size() + 1;
  return plan;
}

void write_page(const Report& report, const std::string& path) {
  // The data goes in last, so that no text from a trace is taken for a placeholder.
  const std::string data = data_text(report);
  std::string page(kPageHtml);
  for (const auto& [placeholder, content] :
       {std::pair<std::string_view, std::string_view>{"/*SCRIPT*/", kPageScript},
        {"/*CHART*/", kChartLibrary},
        {"/*STYLE*/", kPageStyle},
        {"/*DATA*/", data}}) {
    page.replace(page.find(placeholder), placeholder.size(), content);
  }
  refuse_to_replace_other_files(path);  // one may have appeared during a long replay
  std::ofstream out(path, std::ios::binary);
  if (!out) cannot_write(path, errno);
  out << page;
  out.close();
  if (out) return;
  const int error = errno;
  if (std::filesystem::is_regular_file(path)) std::filesystem::remove(path);
  cannot_write(path, error);
}

}  // namespace lamina::cli
