#include <gmock/gmock.h>

#include <lamina/adapters/pmr.hpp>
#include <numeric>

namespace lamina {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(PmrResource, ContainersLiveInPinnedMemory) {
  const Chain chain = Chain::create("hip+arena");
  PmrResource resource(chain);
  {
    std::pmr::vector<int> numbers(1000, &resource);
    std::iota(numbers.begin(), numbers.end(), 0);
    EXPECT_EQ(numbers.back(), 999);
    EXPECT_EQ(chain.statistics().host.live_bytes, 1000 * sizeof(int));
  }
  EXPECT_EQ(chain.statistics().host.live_bytes, 0U);
}

TEST(PmrResource, AlignsAndGivesEmptyRequestsAnAddress) {
  PmrResource resource(Chain::create("host+arena"));
  void* empty = resource.allocate(0);
  void* aligned = resource.allocate(1, 1 << 16);
  EXPECT_NE(empty, aligned);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(aligned) % (1 << 16), 0U);
  resource.deallocate(empty, 0);
  resource.deallocate(aligned, 1, 1 << 16);
  EXPECT_NE(resource, PmrResource(Chain::create("host")));
}

TEST(PmrResource, RunningOutIsBadAllocWithAnAccount) {
  PmrResource resource(Chain::create("hip+limit:1mib"), LAMINA_MEMORY_DEVICE_LOCAL);
  EXPECT_THAT([&] { return resource.allocate(2 * kMiB); },
              ThrowsMessage<std::bad_alloc>(HasSubstr("the budget is")));
  EXPECT_THROW(static_cast<void>(resource.allocate(SIZE_MAX / 2)), std::bad_alloc);
}

TEST(PmrResource, AForeignAddressIsReportedAndFreesNothing) {
  const Chain chain = Chain::create("host");
  PmrResource resource(chain);
  auto* block = static_cast<char*>(resource.allocate(8));
  testing::internal::CaptureStderr();
  resource.deallocate(block + 1, 7);
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("no live block"));
  EXPECT_EQ(chain.statistics().host.frees + chain.statistics().device.frees, 0U);
  resource.deallocate(block, 8);
}

}  // namespace
}  // namespace lamina
