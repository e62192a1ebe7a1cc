/* Call stacks, for any layer or host that wants to say who called. Compiles as C99.
 *
 * The table is `lamina_api_t.stacks`, which 0.1.0 lacks. A stack is a small number, and equal
 * stacks get the same one. The loader keeps them for the life of the process, in at most 16 MiB. */
#ifndef LAMINA_STACKS_H_
#define LAMINA_STACKS_H_

#include <lamina/lamina.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef uint32_t lamina_stack_t;
/* Has no frames. */
#define LAMINA_NO_STACK 0u
/* A deeper stack loses its outermost frames. */
#define LAMINA_MAX_FRAMES 256u

#define LAMINA_FRAME_NATIVE 1u
#define LAMINA_FRAME_SCRIPT 2u /* from the frame source, such as Python's */
/* Not a call. The thread runs no script, as PyTorch's backward pass does not. The frames after this
 * one are the latest that a script's thread captured, which may have started the work. */
#define LAMINA_FRAME_OTHER_THREAD 3u

typedef struct lamina_frame_t {
  uint32_t kind;
  uint32_t line;        /* 0 if unknown, as in native frames */
  const char* file;     /* a script, or a program or library; empty if unknown */
  const char* function; /* empty if unknown */
  uint64_t address;     /* of a native call, as `addr2line -e FILE` takes it */
  uint64_t reserved[4];
} lamina_frame_t;

typedef void (*lamina_frame_fn)(void* user, const lamina_frame_t* frame);

/* An interpreter's frames. Both functions run inside allocations and frees, on any thread, and read
 * only that thread's stack. They must not wait, take a lock or call Lamina. */
typedef struct lamina_frame_source_t {
  uint64_t struct_size;
  /* Writes a key for each frame, innermost first, and returns how many it wrote. Frames with equal
   * keys have the same file, function and line. */
  uint32_t (*identify)(uint64_t* out_keys, uint32_t capacity);
  /* Visits the same frames in the same order. Called only for a stack that is new. */
  void (*describe)(uint32_t count, lamina_frame_fn visit, void* user);
} lamina_frame_source_t;

/* Unwinds a thread that runs no script, even if other threads do. */
#define LAMINA_STACK_UNWIND 0x1u

typedef struct lamina_stacks_table_t {
  uint64_t struct_size;
  /* The calling thread's script frames. If it has none: the latest that another thread captured,
   * behind a LAMINA_FRAME_OTHER_THREAD; failing that, up to `native_depth` native frames, which
   * take far longer. A known stack takes no lock. LAMINA_NO_STACK if there is no room for a new
   * one. */
  lamina_stack_t (*capture)(uint32_t native_depth, uint32_t flags);
  /* Visits the frames, innermost first, less the native ones in Lamina's own libraries. Their
   * strings last for the call to `visit`. Native frames are looked up now, which is slow. */
  void (*visit)(lamina_stack_t stack, lamina_frame_fn visit, void* user);
  /* A process has one source, which must last until it is replaced; NULL means none. Returns once
   * no thread is in the old one. */
  void (*set_source)(const lamina_frame_source_t* source);
} lamina_stacks_table_t;

#ifdef __cplusplus
}
#endif

#endif /* LAMINA_STACKS_H_ */
