// The list of all links in the process, behind `chain_list`.
#pragma once

#include <lamina/lamina.h>

#include <atomic>
#include <lamina/list.hpp>

namespace lamina::loader {

// A link's place in the list. The list holds no reference to it.
class Listing {
 public:
  Listing(lamina_chain_t* link, std::atomic<uint32_t>& references)
      : link_(link), references_(references) {}
  Listing(const Listing&) = delete;
  Listing& operator=(const Listing&) = delete;
  ~Listing();

  // Once the link is ready for use.
  void publish();

  // NULL if the link's last reference has gone. Otherwise the caller owns a new one.
  lamina_chain_t* retain_link();

  Link<Listing> neighbours;

 private:
  lamina_chain_t* link_;
  std::atomic<uint32_t>& references_;
  bool published_ = false;
};

void chain_list(void (*visit)(void* user, lamina_chain_t* link), void* user);

}  // namespace lamina::loader
