// The base of tests that run chains on the HIP simulator.
#pragma once

#include <gmock/gmock.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <lamina/host.hpp>
#include <lamina_sim/native.hpp>
#include <optional>

namespace lamina::test {

constexpr uint64_t kDeviceBytes = kGiB;

// The simulator aborts on misuse. A test must also leave no leak, and no error for the host's next
// HIP call to find.
class HipTest : public testing::Test {
 protected:
  void TearDown() override {
    hip.stop_failing();
    EXPECT_THAT(hip.leaks(), testing::IsEmpty());
    EXPECT_EQ(hip.take_last_error(), sim::hipSuccess);
  }

  void act_as(int version) const {
    hip.configure({.device_bytes = kDeviceBytes, .version = version});
  }

  sim::Native hip{{.device_bytes = kDeviceBytes}};
};

// For tests that run on several chains.
class HipChainTest : public HipTest, public testing::WithParamInterface<const char*> {};

inline std::string spec_as_name(const testing::TestParamInfo<const char*>& info) {
  std::string name = info.param;
  std::replace_if(
      name.begin(), name.end(), [](char c) { return std::isalnum(c) == 0; }, '_');
  return name;
}

template <class Body>
std::optional<Error> error_of(Body body) {
  try {
    body();
  } catch (const Error& error) {
    return error;
  }
  return std::nullopt;
}

template <class Body>
void expect_error(lamina_status_t status, const std::string& cause, Body body) {
  const std::optional<Error> error = error_of(body);
  ASSERT_TRUE(error.has_value()) << "expected: " << cause;
  EXPECT_EQ(error->status(), status) << error->what();
  EXPECT_THAT(error->what(), testing::HasSubstr(cause));
}

inline void* device_pointer(const Buffer& buffer) {
  return reinterpret_cast<void*>(buffer.info().device_address);
}

inline bool holds(const Buffer& buffer, uint8_t byte) {
  std::vector<uint8_t> bytes(buffer.size());
  buffer.read(0, bytes.data(), bytes.size());
  return bytes == std::vector<uint8_t>(bytes.size(), byte);
}

class TemporaryFolder {
 public:
  TemporaryFolder() {
    if (mkdtemp(path_.data()) == nullptr) throw std::runtime_error("cannot create " + path_);
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() { std::filesystem::remove_all(path_); }

  const std::string& path() const { return path_; }

 private:
  std::string path_ = testing::TempDir() + "lamina-XXXXXX";
};

}  // namespace lamina::test
