// Reads the calling thread's Python frames without the GIL, which an allocator cannot take: its
// holder may be waiting for the allocator. Only a thread itself changes its frames, and they keep
// their code objects alive, so reading is safe as long as no reference count is touched. The public
// calls do touch them, hence CPython's internal headers, which are written for C.
#define Py_BUILD_CORE_MODULE
#include <Python.h>
#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe.h>
#elif PY_VERSION_HEX >= 0x030B0000
#include <internal/pycore_frame.h>
#else
#include <frameobject.h>
#endif

#include "frames.h"

#if PY_VERSION_HEX >= 0x030B0000
typedef _PyInterpreterFrame Frame;

// Skips the frames that tracebacks leave out.
static Frame* first_shown(Frame* frame) {
  while (frame != NULL && _PyFrame_IsIncomplete(frame)) frame = frame->previous;
  return frame;
}
static Frame* caller_of(Frame* frame) { return first_shown(frame->previous); }
static int byte_offset_of(Frame* frame) { return _PyInterpreterFrame_LASTI(frame) * 2; }
#else
typedef PyFrameObject Frame;

static Frame* caller_of(Frame* frame) { return frame->f_back; }
static int byte_offset_of(Frame* frame) { return frame->f_lasti * 2; }
#endif

static PyCodeObject* code_of(Frame* frame) {
#if PY_VERSION_HEX >= 0x030D0000
  return _PyFrame_GetCode(frame);
#else
  return frame->f_code;
#endif
}

static Frame* innermost_frame(void) {
  PyThreadState* thread = PyGILState_GetThisThreadState();
  if (thread == NULL) return NULL;
#if PY_VERSION_HEX >= 0x030D0000
  return first_shown(thread->current_frame);
#elif PY_VERSION_HEX >= 0x030B0000
  return first_shown(thread->cframe->current_frame);
#else
  return thread->frame;
#endif
}

static uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9FB21C651E98DF25;
  return hash ^ hash >> 29;
}

#if PY_VERSION_HEX < 0x030C0000
static uint64_t hash_of(PyObject* text) {
  const unsigned char* bytes = PyUnicode_DATA(text);
  size_t size = (size_t)PyUnicode_GET_LENGTH(text) * PyUnicode_KIND(text);
  uint64_t hash = 0;
  for (uint64_t word; size >= sizeof(word); size -= sizeof(word), bytes += sizeof(word)) {
    memcpy(&word, bytes, sizeof(word));
    hash = mix(hash, word);
  }
  uint64_t rest = 0;
  while (size > 0) rest = rest << 8 | bytes[--size];
  return mix(hash, rest);
}
#endif

// The address alone would not do, since later code may get that of code which has been freed.
static uint64_t identity_of(const PyCodeObject* code) {
  const uint64_t address = mix(0, (uintptr_t)code);
#if PY_VERSION_HEX >= 0x030C0000
  return address + ((uint64_t)code->co_version << 32);
#else
  // Generated code, such as a notebook's cells, may differ in nothing but the text of its file
  // name.
  const uint64_t parts = mix((uintptr_t)code->co_name << 16, (uintptr_t)code->co_linetable);
  return mix(mix(address + code->co_firstlineno, parts), hash_of(code->co_filename));
#endif
}

static uint32_t identify(uint64_t* out_keys, uint32_t capacity) {
  uint32_t count = 0;
  for (Frame* frame = innermost_frame(); frame && count < capacity; frame = caller_of(frame)) {
    out_keys[count++] = mix(identity_of(code_of(frame)), (uint64_t)byte_offset_of(frame));
  }
  return count;
}

// Python's own encoders need the GIL. As they do for paths, this turns an escaped byte back.
static void write_utf8(PyObject* text, char* out, size_t capacity) {
  const char* const last = out + capacity - 5;
  for (Py_ssize_t index = 0; index < PyUnicode_GET_LENGTH(text) && out <= last; ++index) {
    const Py_UCS4 point = PyUnicode_READ_CHAR(text, index);
    if (point < 0x80 || (point >= 0xDC80 && point <= 0xDCFF)) {
      *out++ = (char)point;
      continue;
    }
    int trailing = 1 + (point >= 0x800) + (point >= 0x10000);
    *out++ = (char)(0xFF80 >> trailing | point >> 6 * trailing);
    while (trailing-- > 0) *out++ = (char)(0x80 | (point >> 6 * trailing & 0x3F));
  }
  *out = '\0';
}

static void describe(uint32_t count, lamina_frame_fn visit, void* user) {
  char file[1024];
  char function[256];
  for (Frame* frame = innermost_frame(); frame && count-- > 0; frame = caller_of(frame)) {
    PyCodeObject* code = code_of(frame);
    write_utf8(code->co_filename, file, sizeof(file));
    write_utf8(code->co_name, function, sizeof(function));
    const int line = PyCode_Addr2Line(code, byte_offset_of(frame));
    const lamina_frame_t described = {LAMINA_FRAME_SCRIPT, line > 0 ? line : 0, file, function};
    visit(user, &described);
  }
}

const lamina_frame_source_t lamina_python_frames = {sizeof(lamina_frame_source_t), &identify,
                                                    &describe};
