// Python's frames, for Lamina's call stacks.
#pragma once

#include <lamina/stacks.h>

#ifdef __cplusplus
extern "C" {
#endif

// It must be withdrawn before the interpreter ends, which frees the frames of daemon threads.
extern const lamina_frame_source_t lamina_python_frames;

#ifdef __cplusplus
}
#endif
