#include "sharing.hpp"

#include <sys/random.h>
#include <sys/un.h>

#include <lamina/sharing.hpp>
#include <optional>

namespace lamina::pytorch {
namespace {

using Random = std::array<uint64_t, 2>;

constexpr std::array<char, 8> kMagic = {'l', 'a', 'm', 'i', 'n', 'a', '1'};
constexpr timeval kPatience{.tv_sec = 10};

struct Ticket {
  std::array<char, 8> magic = kMagic;
  Random server{};  // names the socket
  Random secret{};  // tells this block from a later one at its address
  uint64_t device = 0;
  uint64_t address = 0;
};

// Comes before the pieces, and is empty if they follow.
using Refusal = std::array<char, 512>;

Random random_name() {
  Random name{};
  if (getrandom(name.data(), sizeof(name), 0) < 0) throw_system_failure("getrandom");
  return name;
}

std::string as_text(const Ticket& ticket) {
  return {reinterpret_cast<const char*>(&ticket), sizeof(ticket)};
}

// Runs `bind` or `connect`. The name is abstract, so nothing is left on disk. Empty on failure.
std::optional<Descriptor> open_socket(const Random& name, decltype(&connect) attach) {
  sockaddr_un address{.sun_family = AF_UNIX};
  concat("lamina-", name[0], "-", name[1]).copy(address.sun_path + 1, sizeof(address.sun_path) - 1);
  Descriptor made(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  if (made.get() < 0) throw_system_failure("socket");
  const auto* generic = reinterpret_cast<const sockaddr*>(&address);
  if (TEMP_FAILURE_RETRY(attach(made.get(), generic, sizeof(address))) != 0) return std::nullopt;
  return made;
}

bool is_same_user(int connection) {
  ucred peer{};
  socklen_t length = sizeof(peer);
  return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
         peer.uid == geteuid();
}

// Answers on a thread of its own, for the life of the process.
class ExportServer {
 public:
  ExportServer() : name_(random_name()) {
    std::optional<Descriptor> bound = open_socket(name_, &bind);
    if (!bound || listen(bound->get(), SOMAXCONN) != 0) throw_system_failure("opening a socket");
    // A forked child's copy would keep receivers waiting after this process has gone.
    static const int listener = bound->release();
    pthread_atfork(nullptr, nullptr, [] {
      if (static bool closed = false; !std::exchange(closed, true)) close(listener);
    });
    std::thread([this] { serve(listener); }).detach();
  }

  Ticket issue(Device& device, void* address) {
    devices_.at(device.index()) = &device;
    return {.server = name_,
            .secret = random_name(),
            .device = static_cast<uint64_t>(device.index()),
            .address = reinterpret_cast<uintptr_t>(address)};
  }

 private:
  [[noreturn]] void serve(int listener) {
    for (;;) {
      const Descriptor connection(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC));
      if (connection.get() < 0) {
        std::this_thread::sleep_for(
            std::chrono::milliseconds(10));  // for a descriptor to come free
      } else if (is_same_user(connection.get())) {
        guard([&] { answer(connection.get()); });
      }
    }
  }

  void answer(int connection) {
    for (const int direction : {SO_RCVTIMEO, SO_SNDTIMEO}) {
      setsockopt(connection, SOL_SOCKET, direction, &kPatience, sizeof(kPatience));
    }
    Ticket ticket;
    if (TEMP_FAILURE_RETRY(recv(connection, &ticket, sizeof(ticket), 0)) != sizeof(ticket)) return;
    std::optional<Shared> shared;
    Refusal refusal{};
    if (guard([&] { shared = export_block(ticket); }) != LAMINA_OK) {
      std::string_view(api().last_error()).copy(refusal.data(), refusal.size() - 1);
    }
    send(connection, refusal.data(), refusal.size(), MSG_NOSIGNAL);
    if (shared) shared->send(connection);
  }

  Shared export_block(const Ticket& ticket) {
    Device* device = ticket.device < devices_.size() ? devices_[ticket.device].load() : nullptr;
    const std::string shown = as_text(ticket);
    lamina_span_t span{};
    const auto look = [&](const Allocation& allocation) {
      if (allocation.ticket == shown) span = allocation.block.span;
    };
    if (device != nullptr) device->with_allocation(reinterpret_cast<void*>(ticket.address), look);
    if (span.size == 0) {
      throw Error(LAMINA_NOT_FOUND, "the handle is stale: its tensor has been freed");
    }
    return Shared::of(device->chain(), span);
  }

  Random name_;
  std::array<std::atomic<Device*>, kMostDevices> devices_{};
};

}  // namespace

std::string offer_to_other_processes(Device& device, void* address) {
  static ExportServer& server = *new ExportServer;
  std::string ticket = as_text(server.issue(device, address));
  lamina_span_t span{};
  device.with_allocation(address, [&](Allocation& allocation) {
    TORCH_CHECK(!allocation.pool || !allocation.pool->segments->has_supplier(),
                "Lamina cannot share memory from a MemPool's own allocator; clone the tensor");
    // PyTorch's receiver knows a storage again by its ticket.
    if (allocation.ticket.empty()) allocation.ticket = ticket;
    ticket = allocation.ticket;
    span = allocation.block.span;
  });
  Shared::of(device.chain(), slice(span, 0, 1));  // so that the sender hears if the chain cannot
  return ticket;
}

std::shared_ptr<void> redeem(const std::string& text, const Chain& chain) {
  Ticket ticket{.magic = {}};
  if (text.size() == sizeof(ticket)) text.copy(reinterpret_cast<char*>(&ticket), sizeof(ticket));
  TORCH_CHECK(ticket.magic == kMagic, "Lamina: this tensor's handle is foreign or truncated; ",
              "the process that sends it must use Lamina too");
  const std::optional<Descriptor> connection = open_socket(ticket.server, &connect);
  Refusal refusal{};
  TORCH_CHECK(connection && is_same_user(connection->get()) &&
                  send(connection->get(), &ticket, sizeof(ticket), MSG_NOSIGNAL) > 0 &&
                  TEMP_FAILURE_RETRY(recv(connection->get(), &refusal, sizeof(refusal) - 1, 0)) > 0,
              "Lamina: the process that sent this tensor does not answer; it must still be ",
              "running, as the same user and in the same network namespace");
  TORCH_CHECK(refusal[0] == '\0', "Lamina: ", refusal.data());
  const auto buffer =
      std::make_shared<Buffer>(Shared::receive(connection->get()).import_into(chain));
  // PyTorch lets go of the mapping before it waits for its kernels. The per-thread stream is never
  // registered, so with that as a user the unmapping waits for the whole device.
  buffer->use_on(BorrowedStream(chain.get(), LAMINA_VENDOR(StreamPerThread)).get());
  return {buffer, reinterpret_cast<void*>(buffer->info().device_address)};
}

}  // namespace lamina::pytorch
