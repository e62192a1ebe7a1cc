// cuBLAS's workspaces that PyTorch has let go, and that a graph may still use.
//
// PyTorch makes a workspace at a stream's first matrix product, and keeps it for all later ones. In
// a region it would go to sleep beneath work that has nothing to do with that region, so PyTorch is
// told to drop its workspaces whenever a thread changes region.
#pragma once

#include <algorithm>

#include "pools.hpp"

namespace lamina::pytorch {

class RetiredWorkspaces {
 public:
  // `graphs` are the pools of those that may have captured its address.
  void add(void* address, std::vector<MempoolId_t> graphs) {
    const std::lock_guard lock(mutex_);
    retired_.push_back({address, std::move(graphs)});
  }

  // Removes and returns those whose graphs have all gone.
  std::vector<void*> take_unused(const Pools& pools) {
    const auto is_alive = [&](MempoolId_t pool) { return pools.use_count(pool) != 0; };
    std::vector<void*> unused;
    const std::lock_guard lock(mutex_);
    std::erase_if(retired_, [&](const Workspace& workspace) {
      if (std::any_of(workspace.graphs.begin(), workspace.graphs.end(), is_alive)) return false;
      unused.push_back(workspace.address);
      return true;
    });
    return unused;
  }

 private:
  struct Workspace {
    void* address;
    std::vector<MempoolId_t> graphs;
  };

  std::mutex mutex_;
  std::vector<Workspace> retired_;
};

}  // namespace lamina::pytorch
