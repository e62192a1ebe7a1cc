#include "sharing.hpp"

#include <poll.h>
#include <sys/un.h>

#include <lamina/sharing.hpp>
#include <optional>

namespace lamina::pytorch {
namespace {

constexpr std::array<char, 8> kMagic = {'l', 'a', 'm', 'i', 'n', 'a', '2'};
constexpr std::chrono::milliseconds kRetryAfter{10};
constexpr int kKeepAheadMs = 100;
constexpr timeval kPatience{.tv_sec = 10};

struct Ticket {
  std::array<char, 8> magic = kMagic;
  Secret server{};  // names the socket
  Secret offer{};
  uint64_t device = 0;
  uint64_t lead = 0;  // from the start of the offer's memory to the bytes that are exported
};

// Comes before the pieces, and is empty if they follow.
using Refusal = std::array<char, 512>;

std::string as_text(const Ticket& ticket) {
  return {reinterpret_cast<const char*>(&ticket), sizeof(ticket)};
}

// Runs `bind` or `connect`. The name is abstract, so nothing is left on disk. Empty on failure.
std::optional<Descriptor> open_socket(const Secret& name, decltype(&connect) attach) {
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
  ExportServer() : name_(make_secret()) {
    std::optional<Descriptor> bound = open_socket(name_, &bind);
    if (!bound || listen(bound->get(), SOMAXCONN) != 0) throw_system_failure("opening a socket");
    // A forked child's copy would keep receivers waiting after this process has gone.
    static const int listener = bound->release();
    pthread_atfork(nullptr, nullptr, [] {
      if (static bool closed = false; !std::exchange(closed, true)) close(listener);
    });
    std::thread([this] { serve(listener); }).detach();
  }

  Ticket issue(Device& device, const Offers::Offer& offer) {
    devices_.at(device.index()) = &device;
    return {.server = name_,
            .offer = offer.secret,
            .device = static_cast<uint64_t>(device.index()),
            .lead = offer.span.offset - Offers::start_of(offer.span)};
  }

 private:
  [[noreturn]] void serve(int listener) {
    for (;;) {
      // Descriptors keep their pages from the device, so those that nobody comes for are closed.
      pollfd waiting{.fd = listener, .events = POLLIN};
      if (ahead_ && poll(&waiting, 1, kKeepAheadMs) == 0) ahead_.reset();
      const Descriptor connection(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC));
      if (connection.get() < 0) {
        // Nothing announces that a descriptor has come free, and a retry at once would spin.
        if (errno == EMFILE || errno == ENFILE) std::this_thread::sleep_for(kRetryAfter);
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
    Device* device = ticket.device < devices_.size() ? devices_[ticket.device].load() : nullptr;
    const auto offer = device != nullptr ? device->offers().find(ticket.offer) : std::nullopt;
    std::optional<Export> shared = std::exchange(ahead_, std::nullopt);
    Refusal refusal{};
    const lamina_status_t status = guard([&] {
      if (!offer) throw Error(LAMINA_NOT_FOUND, "the handle is stale: its tensor has been freed");
      if (shared && shared->offer == ticket.offer) return;
      shared.reset();
      shared = Export{ticket.offer, Shared::of(device->chain(), offer->span)};
    });
    if (status != LAMINA_OK) {
      std::string_view(api().last_error()).copy(refusal.data(), refusal.size() - 1);
    }
    send(connection, refusal.data(), refusal.size(), MSG_NOSIGNAL);
    if (status != LAMINA_OK) return;
    shared->pieces.send(connection);
    shared.reset();

    // Tensors mostly arrive in the order of their sending, so the next one can be exported while
    // the receiver maps this one.
    if (const auto next = device->offers().find(offer->next)) {
      ahead_ = Export{offer->next, Shared::of(device->chain(), next->span)};
    }
  }

  struct Export {
    Secret offer;
    Shared pieces;
  };

  Secret name_;
  std::optional<Export> ahead_;  // only the serving thread touches it
  std::array<std::atomic<Device*>, kMostDevices> devices_{};
};

std::shared_ptr<void> import_offer(const std::string& text, const Chain& chain) {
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
  return {buffer, reinterpret_cast<void*>(buffer->info().device_address - ticket.lead)};
}

}  // namespace

SharedBlock offer_to_other_processes(Device& device, void* address) {
  static ExportServer& server = *new ExportServer;
  lamina_span_t span{};
  Offers::Offer offer{};
  device.with_allocation(address, [&](Allocation& allocation) {
    TORCH_CHECK(!allocation.pool || !allocation.pool->segments->has_supplier(),
                "Lamina cannot share memory from a MemPool's own allocator; clone the tensor");
    span = allocation.block.span;
    offer = device.offers().join(span);
    // A block counts once, however often it is sent.
    if (std::exchange(allocation.is_offered, true)) device.offers().leave(span);
  });
  // So that the sender hears if the chain cannot share it.
  if (!device.offers().have_been_exported) {
    Shared::of(device.chain(), slice(span, 0, 1));
    device.offers().have_been_exported = true;
  }
  return {as_text(server.issue(device, offer)),
          static_cast<ptrdiff_t>(span.offset - Offers::start_of(span))};
}

std::shared_ptr<void> redeem(const std::string& ticket, const Chain& chain) {
  // Never destroyed, since static destructors free tensors too.
  static auto& mutex = *new std::mutex;
  static auto& mapped = *new std::map<std::pair<lamina_chain_t*, std::string>, std::weak_ptr<void>>;
  static size_t size_to_sweep = 0;

  const std::pair key(chain.get(), ticket);
  std::unique_lock lock(mutex);
  if (std::shared_ptr<void> known = mapped[key].lock()) return known;
  lock.unlock();
  std::shared_ptr<void> memory = import_offer(ticket, chain);
  lock.lock();
  mapped[key] = memory;
  if (mapped.size() > size_to_sweep) {
    std::erase_if(mapped, [](const auto& entry) { return entry.second.expired(); });
    size_to_sweep = 2 * mapped.size();
  }
  return memory;
}

}  // namespace lamina::pytorch
