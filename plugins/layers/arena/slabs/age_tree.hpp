// Free ranges by the age of their segment and then by address, for a first fit in logarithmic time.
// It is a treap in which each node knows the largest range beneath it.
#pragma once

#include <algorithm>

#include "range.hpp"

namespace lamina::arena {

class AgeTree {
 public:
  void insert(Range* range) {
    range->links.birth = range->segment->birth;
    root_ = insert(root_, range);
  }
  void erase(Range* range) { root_ = erase(root_, range); }

  void resize(Range* range, uint64_t offset, uint64_t size) {
    range->offset = offset;
    range->size = size;
    refresh_path(root_, range);
  }

  Range* find(uint64_t size) const {
    if (largest(root_) < size) return nullptr;
    for (Range* node = root_;;) {
      prefetch_children(node);
      if (largest(node->links.left) >= size) {
        node = node->links.left;
      } else if (node->size >= size) {
        return node;
      } else {
        node = node->links.right;
      }
    }
  }

 private:
  static uint64_t largest(const Range* node) { return node != nullptr ? node->links.largest : 0; }
  static uint64_t priority(const Range* node) {
    const uint64_t mixed = reinterpret_cast<uintptr_t>(node) * 0x9E3779B97F4A7C15U;
    return (mixed ^ (mixed >> 32)) * 0x9E3779B97F4A7C15U;
  }
  static bool precedes(const Range* one, const Range* other) {
    if (one->links.birth == other->links.birth) return one->offset < other->offset;
    return one->links.birth < other->links.birth;
  }
  // A large heap's tree outgrows the processor's cache, and the way down cannot be predicted.
  // Fetching both children overlaps the cache miss with the mispredicted branch.
  static void prefetch_children(const Range* node) {
    for (const Range* child : {node->links.left, node->links.right}) {
      if (child == nullptr) continue;
      __builtin_prefetch(&child->size);
      __builtin_prefetch(&child->links.birth);
    }
  }
  static Range*& toward(Range* node, const Range* range) {
    prefetch_children(node);
    return precedes(range, node) ? node->links.left : node->links.right;
  }

  static Range* refreshed(Range* node) {
    node->links.largest =
        std::max({node->size, largest(node->links.left), largest(node->links.right)});
    return node;
  }

  // Returns whether the subtree's largest range changed.
  static bool refresh_path(Range* node, const Range* range) {
    if (node != range && !refresh_path(toward(node, range), range)) return false;
    const uint64_t before = node->links.largest;
    return refreshed(node)->links.largest != before;
  }

  static void split(Range* node, const Range* at, Range*& out_left, Range*& out_right) {
    if (node == nullptr) {
      out_left = out_right = nullptr;
    } else if (precedes(node, at)) {
      split(node->links.right, at, node->links.right, out_right);
      out_left = refreshed(node);
    } else {
      split(node->links.left, at, out_left, node->links.left);
      out_right = refreshed(node);
    }
  }

  static Range* join(Range* left, Range* right) {
    if (left == nullptr || right == nullptr) return left != nullptr ? left : right;
    if (priority(left) > priority(right)) {
      left->links.right = join(left->links.right, right);
      return refreshed(left);
    }
    right->links.left = join(left, right->links.left);
    return refreshed(right);
  }

  static Range* insert(Range* node, Range* range) {
    if (node == nullptr || priority(range) > priority(node)) {
      split(node, range, range->links.left, range->links.right);
      return refreshed(range);
    }
    Range*& child = toward(node, range);
    child = insert(child, range);
    node->links.largest = std::max(node->links.largest, range->size);
    return node;
  }

  static Range* erase(Range* node, Range* range) {
    if (node == range) return join(node->links.left, node->links.right);
    Range*& child = toward(node, range);
    child = erase(child, range);
    return node->links.largest == range->size ? refreshed(node) : node;
  }

  Range* root_ = nullptr;
};

}  // namespace lamina::arena
