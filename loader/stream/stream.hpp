// The object behind a lamina_stream_t*.
#pragma once

#include <lamina/lamina.h>

#include <lamina/list.hpp>

#include "stream/registration.hpp"
#include "stream/timeline.hpp"

namespace lamina::loader {

class StreamTable;

struct Stream : lamina_stream_t {
  Stream(StreamTable& owner, DeviceTimeline& device, uint32_t position,
         Timeline::Scope scope = Timeline::Scope::kOneStream)
      : lamina_stream_t{nullptr, position, 0}, timeline(device, scope), table(owner) {}

  static Stream* of(lamina_stream_t* stream) { return static_cast<Stream*>(stream); }

  bool is_registered() const { return registration.state == Registration::State::kRegistered; }

  Timeline timeline;
  Registration registration;
  StreamTable& table;
  Link<Stream> link;  // in the table's list for its state, if that state has one
};

}  // namespace lamina::loader
