// Streams, buffers, and arrays in both directions.
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <lamina/sharing.hpp>

#include "bindings.hpp"

namespace lamina::python {
namespace {

using ElementCode = std::pair<int, int>;

void synchronize(const PyStream& stream) {
  check(api().fence_wait(api().fence_mark(stream->get())));
}

// A stream that is not registered, or is another driver's, costs a wait on the host.
void wait_for(const PyStream& waiter, const PyStream& other) {
  const lamina_fence_t fence = api().fence_mark(other->get());
  if (api().fence_order(fence, waiter->get()) != LAMINA_OK) check(api().fence_wait(fence));
}

bool is_read_only(const PyBuffer& buffer) {
  return !has_all(buffer->info().access, LAMINA_ACCESS_WRITE);
}

std::vector<size_t> shape_of(const PyBuffer& buffer) {
  const lamina_buffer_info_t info = buffer->info();
  return {info.shape, info.shape + info.rank};
}

// The array keeps the buffer's Python object, and so its memory and its chain.
template <class Framework>
nb::object as_array(const PyBuffer& buffer, int device_type, int device) {
  const lamina_buffer_info_t info = buffer->info();
  void* data = device_type == nb::device::cpu::value ? info.host_address
                                                     : reinterpret_cast<void*>(info.device_address);
  const std::vector<size_t> shape = shape_of(buffer);
  const nb::dlpack::dtype type{info.element_type.code, info.element_type.bits, 1};
  const auto make = [&]<class... ReadOnly>() -> nb::object {
    return nb::ndarray<Framework, ReadOnly...>(data, shape.size(), shape.data(), nb::find(buffer),
                                               nullptr, type, device_type, device)
        .cast(nb::rv_policy::reference);
  };
  return is_read_only(buffer) ? make.template operator()<nb::ro>() : make();
}

nb::bytes read(const PyBuffer& buffer) {
  const uint64_t size = buffer->size();
  PyObject* made = PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(size));
  if (made == nullptr) throw nb::python_error();
  auto bytes = nb::steal<nb::bytes>(made);
  char* target = PyBytes_AsString(made);
  {
    const WithoutPython unlocked;
    buffer->read(0, target, size);
  }
  return bytes;
}

std::pair<nb::bytes, std::optional<int>> export_shared(const PyBuffer& buffer) {
  lamina_external_t external{};
  {
    const WithoutPython unlocked;
    check(api().buffer_export(buffer->get(), LAMINA_EXTERNAL_SHARED, &external));
  }
  return {nb::bytes(&external, sizeof(external)),
          external.type == LAMINA_EXTERNAL_FD ? std::optional(external.fd) : std::nullopt};
}

// A base that gives Python's buffer protocol to a class with a method `_memoryview`.
struct BufferProtocol {};

int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  view->obj = nullptr;
  const nb::object memory = nb::steal(PyObject_CallMethod(self, "_memoryview", nullptr));
  return memory.is_valid() ? PyObject_GetBuffer(memory.ptr(), view, flags) : -1;
}

// Takes over a DLPack capsule, or a view of an object with the buffer protocol.
struct ForeignArray {
  explicit ForeignArray(nb::handle source) {
    nb::ndarray<> writable;
    is_read_only = !nb::try_cast(source, writable, false);
    if (!is_read_only) {
      array = nb::ndarray<nb::ro>(writable);
    } else if (!nb::try_cast(source, array, false)) {
      throw Error(LAMINA_INVALID_ARGUMENT, "the array's elements or strides have no DLPack form");
    }
  }

  std::vector<int64_t> per_dimension(const int64_t* values) const {
    return {values, values + array.ndim()};
  }

  nb::ndarray<nb::ro> array;
  bool is_read_only;
};

void bind_arrays(nb::module_& module) {
  static std::array<PyType_Slot, 2> slots = {
      PyType_Slot{Py_bf_getbuffer, reinterpret_cast<void*>(&get_buffer)}};
  nb::class_<BufferProtocol>(module, "BufferProtocol", nb::type_slots(slots.data()))
      .def(nb::init<>());

  using Self = const ForeignArray&;
  nb::class_<ForeignArray>(module, "ForeignArray")
      .def(nb::init<nb::handle>())
      .def_ro("is_read_only", &ForeignArray::is_read_only)
      .def_prop_ro("address",
                   [](Self self) { return reinterpret_cast<uintptr_t>(self.array.data()); })
      .def_prop_ro("element",
                   [](Self self) {
                     const nb::dlpack::dtype type = self.array.dtype();
                     return ElementCode(type.code, type.lanes == 1 ? type.bits : 0);
                   })
      .def_prop_ro("shape", [](Self self) { return self.per_dimension(self.array.shape_ptr()); })
      .def_prop_ro("strides",
                   [](Self self) { return self.per_dimension(self.array.stride_ptr()); });
}

template <uint32_t Bits>
bool has_memory_type(const PyBuffer& buffer) {
  return has_all(buffer->info().memory_type, Bits);
}

}  // namespace

void bind_buffers(nb::module_& module) {
  bind_arrays(module);
  nb::class_<PyStream>(module, "Stream", "A queue of work on the device.")
      .def_prop_ro(
          "handle",
          [](const PyStream& self) { return reinterpret_cast<uintptr_t>((*self)->native); })
      .def("synchronize", &synchronize, Unlocked())
      .def("wait_for", &wait_for, nb::arg("other"), Unlocked());

  using Self = const PyBuffer&;
  nb::class_<PyBuffer>(module, "Buffer")
      .def_prop_ro("size", [](Self self) { return self->size(); })
      .def_prop_ro("shape", &shape_of)
      .def_prop_ro("element",
                   [](Self self) {
                     const lamina_element_type_t type = self->info().element_type;
                     return ElementCode(type.code, type.bits);
                   })
      .def_prop_ro("memory_type", [](Self self) { return self->info().memory_type; })
      .def_prop_ro("device_address", [](Self self) { return self->info().device_address; })
      .def_prop_ro("host_address",
                   [](Self self) { return reinterpret_cast<uintptr_t>(self->info().host_address); })
      .def_prop_ro("is_device_local", &has_memory_type<LAMINA_MEMORY_DEVICE_LOCAL>)
      .def_prop_ro("is_open_to_host",
                   &has_memory_type<LAMINA_MEMORY_HOST_VISIBLE | LAMINA_MEMORY_HOST_COHERENT>)
      .def_prop_ro("is_read_only", &is_read_only)
      .def_prop_ro(
          "is_spilled",
          [](Self self) { return has_all(self->info().placement, LAMINA_PLACEMENT_SPILLED); })
      .def(
          "subspan",
          [](Self self, uint64_t offset, std::optional<uint64_t> size) {
            return PyBuffer(self->subspan(offset, size.value_or(LAMINA_WHOLE_BUFFER)));
          },
          nb::arg(), nb::arg().none())
      .def("view",
           [](Self self, uint8_t code, uint8_t bits, const std::vector<uint64_t>& shape) {
             return PyBuffer(self->view({code, bits, 1}, shape));
           })
      .def("read", &read)
      .def("write",
           [](Self self, uint64_t offset, const nb::ndarray<nb::ro, nb::c_contig>& data) {
             const WithoutPython unlocked;
             self->write(offset, data.data(), data.nbytes());
           })
      .def(
          "fill",
          [](Self self, uint8_t byte, const PyStream* stream) {
            self->fill(byte, stream_or_host(stream));
          },
          nb::arg(), nb::arg().none(), Unlocked())
      .def(
          "copy_to",
          [](Self self, Self target, const PyStream* stream) {
            self->copy_to(*target, stream_or_host(stream));
          },
          nb::arg(), nb::arg().none(), Unlocked())
      .def("use_on", [](Self self, const PyStream& stream) { self->use_on(stream->get()); })
      .def("export", &export_shared)
      .def(
          "send", [](Self self, int socket) { Shared::of(*self).send(socket); }, Unlocked())
      .def("as_array", &as_array<nb::array_api>)
      .def("as_memoryview",
           [](Self self) { return as_array<nb::memview>(self, nb::device::cpu::value, 0); });
}

}  // namespace lamina::python
