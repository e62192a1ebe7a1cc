// The process's call stacks.
#pragma once

#include <lamina/stacks.h>

namespace lamina::loader {

extern const lamina_stacks_table_t kStacks;

// While this lives, a capture on this thread gives `stack`, unless that is LAMINA_NO_STACK. It is
// for work that an earlier call asked for.
class OnBehalfOf {
 public:
  explicit OnBehalfOf(lamina_stack_t stack);
  OnBehalfOf(const OnBehalfOf&) = delete;
  OnBehalfOf& operator=(const OnBehalfOf&) = delete;
  ~OnBehalfOf();

 private:
  lamina_stack_t outer_;
};

}  // namespace lamina::loader
