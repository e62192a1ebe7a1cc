#include "sharing.hpp"

#include <sys/un.h>

#include <optional>

namespace lamina::pytorch {
namespace {

constexpr std::array<char, 8> kMagic = {'l', 'a', 'm', 'i', 'n', 'a', '3'};
constexpr std::chrono::milliseconds kRetryAfter{10};
constexpr size_t kLongestRun = 32;
constexpr timeval kPatience{.tv_sec = 10};

struct Ticket {
  std::array<char, 8> magic = kMagic;
  Secret server{};  // names the socket
  Secret offer{};
  uint64_t device = 0;
};

struct Question {
  Ticket ticket;
  uint64_t most_offers = 1;
};

// The run's pieces follow, unless there is a refusal.
struct Answer {
  std::array<char, 512> refusal;
  uint64_t member_count;
  std::array<Offers::Run::Member, kLongestRun> members;
};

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

template <class Message>
bool receive(int connection, Message& out) {
  return TEMP_FAILURE_RETRY(recv(connection, &out, sizeof(out), 0)) == sizeof(out);
}

// Answers on a thread of its own, for the life of the process.
class ExportServer {
 public:
  static ExportServer& get() {
    static ExportServer& server = *new ExportServer;
    return server;
  }

  Ticket issue(Device& device, const Offers::Offer& offer) {
    const std::lock_guard lock(mutex_);
    devices_[device.index()] = &device;
    return {
        .server = name_, .offer = offer.secret, .device = static_cast<uint64_t>(device.index())};
  }

 private:
  ExportServer() : name_(make_secret()), listener_(open_socket(name_, &bind)) {
    if (!listener_ || listen(listener_->get(), SOMAXCONN) != 0) {
      throw_system_failure("opening a socket");
    }
    pthread_atfork([] { get().before_fork(); }, [] { get().after_fork(false); },
                   [] { get().after_fork(true); });
    std::thread([this] { serve(); }).detach();
  }

  void before_fork() {
    mutex_.lock();
    for (const auto& [index, device] : devices_) device->offers().before_fork();
  }
  void after_fork(bool is_child) {
    // The child's copy would keep receivers waiting after this process has gone.
    if (is_child) listener_.reset();
    for (const auto& [index, device] : devices_) device->offers().after_fork(is_child);
    mutex_.unlock();
  }

  [[noreturn]] void serve() {
    for (;;) {
      const Descriptor connection(accept4(listener_->get(), nullptr, nullptr, SOCK_CLOEXEC));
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
    Question question;
    if (!receive(connection, question)) return;
    std::shared_ptr<const Offers::Run> run;
    Answer answer{};
    const lamina_status_t status = guard([&] {
      std::unique_lock lock(mutex_);
      Device& device = *devices_.at(question.ticket.device);
      lock.unlock();
      run = device.offers().export_run(device.chain(), question.ticket.offer,
                                       std::min(question.most_offers, kLongestRun));
    });
    if (status == LAMINA_OK) {
      answer.member_count = run->members.size();
      std::copy(run->members.begin(), run->members.end(), answer.members.begin());
    } else {
      std::string_view(api().last_error()).copy(answer.refusal.data(), answer.refusal.size() - 1);
    }
    send(connection, &answer, sizeof(answer), MSG_NOSIGNAL);
    if (run) run->pieces.send(connection);
  }

  const Secret name_;
  std::optional<Descriptor> listener_;
  std::mutex mutex_;  // protects `devices_`
  std::map<uint64_t, Device*> devices_;
};

std::shared_ptr<Buffer> import_run(const Question& question, const Chain& chain, Answer& out) {
  const std::optional<Descriptor> connection = open_socket(question.ticket.server, &connect);
  TORCH_CHECK(connection && is_same_user(connection->get()) &&
                  send(connection->get(), &question, sizeof(question), MSG_NOSIGNAL) > 0 &&
                  receive(connection->get(), out),
              "Lamina: the process that sent this tensor does not answer; it must still be ",
              "running, as the same user and in the same network namespace");
  TORCH_CHECK(out.refusal[0] == '\0', "Lamina: ", out.refusal.data());
  auto buffer = std::make_shared<Buffer>(Shared::receive(connection->get()).import_into(chain));
  // PyTorch lets go of the mapping before it waits for its kernels. The per-thread stream is never
  // registered, so with that as a user the unmapping waits for the whole device.
  buffer->use_on(BorrowedStream(chain.get(), LAMINA_VENDOR(StreamPerThread)).get());
  return buffer;
}

// What this process has mapped of others' offers. `mutex_` protects the members.
class Imports {
 public:
  std::shared_ptr<void> redeem(const Ticket& ticket, const Chain& chain) {
    std::unique_lock lock(mutex_);
    if (std::shared_ptr<void> known = mapped_[{chain.get(), ticket.offer}].lock()) return known;
    // A receiver that keeps what it gets will want the neighbours too. One that drops each tensor
    // before the next would only map them again and again.
    run_length_ = latest_.expired() ? 1 : std::min(2 * run_length_, kLongestRun);
    const Question question{ticket, run_length_};
    lock.unlock();
    Answer answer{};
    const std::shared_ptr<Buffer> run = import_run(question, chain, answer);
    const auto at = [&](uint64_t offset) {
      return std::shared_ptr<void>(run,
                                   reinterpret_cast<void*>(run->info().device_address + offset));
    };
    lock.lock();
    latest_ = run;
    for (const auto& [secret, offset] : std::span(answer.members).first(answer.member_count)) {
      std::weak_ptr<void>& entry = mapped_[{chain.get(), secret}];
      if (entry.expired()) entry = at(offset);
    }
    if (mapped_.size() > size_to_sweep_) {
      std::erase_if(mapped_, [](const auto& entry) { return entry.second.expired(); });
      size_to_sweep_ = 2 * mapped_.size();
    }
    return at(0);
  }

 private:
  std::mutex mutex_;
  std::map<std::pair<lamina_chain_t*, Secret>, std::weak_ptr<void>> mapped_;
  size_t size_to_sweep_ = 0;
  std::weak_ptr<Buffer> latest_;
  size_t run_length_ = 1;
};

}  // namespace

SharedBlock offer_to_other_processes(Device& device, void* address) {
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
  return {as_text(ExportServer::get().issue(device, offer)),
          static_cast<ptrdiff_t>(span.offset - Offers::start_of(span))};
}

std::shared_ptr<void> redeem(const std::string& text, const Chain& chain) {
  // Never destroyed, since static destructors free tensors too.
  static Imports& imports = *new Imports;
  Ticket ticket{.magic = {}};
  if (text.size() == sizeof(ticket)) text.copy(reinterpret_cast<char*>(&ticket), sizeof(ticket));
  TORCH_CHECK(ticket.magic == kMagic, "Lamina: this tensor's handle is foreign or truncated; ",
              "the process that sends it must use Lamina too");
  return imports.redeem(ticket, chain);
}

}  // namespace lamina::pytorch
