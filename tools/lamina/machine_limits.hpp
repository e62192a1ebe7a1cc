// A replay takes addresses, though no memory. A lack of them says nothing about the job.
#pragma once

#include <sys/mman.h>
#include <sys/resource.h>

#include <lamina/host.hpp>

namespace lamina::cli {

inline bool has_addresses_for(uint64_t bytes) {
  bytes += bytes / 8 + 64 * kMiB;  // for a layer's rounding
  void* mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapped != MAP_FAILED) munmap(mapped, bytes);
  return mapped != MAP_FAILED;
}

[[noreturn]] inline void blame_this_machine(std::string_view cause) {
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    throw Error(LAMINA_UNAVAILABLE,
                "the replay needs more than this process's address-space limit of ",
                format_size(limit.rlim_cur),
                " (ulimit -v); raise it, since the replay takes no "
                "memory for those addresses");
  }
  throw Error(LAMINA_UNAVAILABLE, "this machine cannot replay the trace: ", cause);
}

}  // namespace lamina::cli
