// The descriptors that stand for /dev/kfd and the render nodes. Asking about one takes no lock,
// since every `ioctl` and `mmap` of the process does.
#pragma once

namespace lamina::kfd {

// Each returns a descriptor, or -1 with errno set.
int open_kfd();
int open_render_node(int minor);

// False until /dev/kfd is open, and in a forked child, which the kernel driver does not serve.
bool serves_this_process();
bool is_kfd(int descriptor);
// -1 unless the descriptor is a render node's.
int gpu_of_render_node(int descriptor);

}  // namespace lamina::kfd
