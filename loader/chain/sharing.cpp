#include "chain/sharing.hpp"

#include <sys/stat.h>

#include <bit>
#include <lamina/external.hpp>

#include "base/errors.hpp"
#include "chain/blocks.hpp"

namespace lamina::loader {
namespace {

// FNV-1a, which every build of Lamina must compute alike. It finds accidents, not forgery. Never 0.
template <class T>
uint64_t digest(const T& value) {
  static_assert(std::has_unique_object_representations_v<T>);
  uint64_t hash = 0xCBF29CE484222325;
  for (const std::byte byte : std::as_bytes(std::span(&value, 1))) {
    hash = (hash ^ std::to_integer<uint64_t>(byte)) * 0x100000001B3;
  }
  return std::max<uint64_t>(hash, 1);
}

uint64_t checksum_of(lamina_external_t external) {
  external.fd = 0;
  external.checksum = 0;
  return digest(external);
}

// 0 if the descriptor is not open.
uint64_t file_id_of(int descriptor) {
  struct stat file {};
  if (fstat(descriptor, &file) != 0) return 0;
  return digest(std::array<uint64_t, 2>{file.st_dev, file.st_ino});
}

void check_pointer(const lamina_external_t& pointer) {
  if (pointer.size != 0 && (pointer.address == 0 || pointer.size > UINT64_MAX - pointer.address)) {
    throw Error(LAMINA_INVALID_ARGUMENT, "the pointer to import is NULL, or its size overflows");
  }
}

void check_descriptor(const lamina_external_t& piece) {
  const uint64_t file_id = file_id_of(piece.fd);
  if (file_id != 0 && (piece.file_id == 0 || piece.file_id == file_id)) return;
  throw Error(LAMINA_INVALID_ARGUMENT, "the handle is stale: descriptor ", piece.fd,
              file_id == 0 ? " is not open" : " is not the file that was exported",
              "; pass the descriptor over a Unix socket, store the number received in `fd`, and ",
              "close it only after the import");
}

void check_shared(const lamina_external_t& piece) {
  if ((piece.checksum != 0 && piece.checksum != checksum_of(piece)) || piece.format[0] == '\0') {
    throw Error(LAMINA_INVALID_ARGUMENT, "the handle is truncated or damaged; send all ",
                sizeof(piece), " bytes of it, and change only `fd`");
  }
  if (piece.size == 0 || piece.object_size > LAMINA_MAX_SIZE || piece.size > piece.object_size ||
      piece.offset > piece.object_size - piece.size) {
    throw Error(LAMINA_OUT_OF_RANGE, "the handle's ", piece.size, " bytes at offset ", piece.offset,
                " are no part of an object of ", piece.object_size, " bytes");
  }
  if (piece.type == LAMINA_EXTERNAL_FD) check_descriptor(piece);
}

}  // namespace

const char* external_name(uint32_t type) {
  constexpr std::array kNames = {"a host pointer", "a device pointer", "a file descriptor",
                                 "an IPC handle"};
  const auto bit = static_cast<size_t>(std::countr_zero(type));
  return bit < kNames.size() ? kNames.at(bit) : "an unknown type of handle";
}

uint64_t checked_import_size(const lamina_request_t& request) {
  const std::span pieces = pieces_of(request);
  uint64_t size = 0;
  for (const lamina_external_t& piece : pieces) {
    if (is_shared(piece.type)) {
      check_shared(piece);
    } else if (piece.type == LAMINA_EXTERNAL_HOST_POINTER ||
               piece.type == LAMINA_EXTERNAL_DEVICE_POINTER) {
      check_pointer(piece);
    }
    if (pieces.size() > 1 &&
        (piece.type != LAMINA_EXTERNAL_FD || format_of(piece) != format_of(pieces.front()) ||
         (&piece != &pieces.front() && piece.offset != 0) ||
         (&piece != &pieces.back() && piece.offset + piece.size != piece.object_size))) {
      throw Error(LAMINA_INVALID_ARGUMENT, "the pieces do not join; import together only the ",
                  "descriptors of one span, in the order in which they were exported");
    }
    // Saturates, so that a sum which is too large is refused as any such size is.
    size += std::min(piece.size, UINT64_MAX - size);
  }
  return size;
}

lamina_status_t span_export(lamina_chain_t* chain, const lamina_span_t* span, uint32_t types,
                            lamina_external_t* out_external) {
  *out_external = {};
  if (const auto status = check_usable(*chain, LAMINA_HOST_STREAM)) return status;
  if (!is_shared(types)) {
    return fail(LAMINA_INVALID_ARGUMENT, "a span exports as LAMINA_EXTERNAL_FD or ",
                "LAMINA_EXTERNAL_IPC_HANDLE, not as type ", types);
  }
  if (span->size == 0) return fail(LAMINA_INVALID_ARGUMENT, "an export needs at least one byte");
  const auto sharing = chain->capability<lamina_sharing_table_t>();
  if (!sharing) {
    return fail(LAMINA_UNSUPPORTED, "this chain cannot share memory: it lacks the capability ",
                LAMINA_CAPABILITY_SHARING);
  }
  lamina_external_t made{};
  const PluginCall call;
  if (const auto status = sharing->export_span(sharing.context, span, types, &made)) {
    return call.ensure_message(status);
  }
  if (made.type == LAMINA_EXTERNAL_FD) made.file_id = file_id_of(made.fd);
  made.checksum = checksum_of(made);
  *out_external = made;
  return LAMINA_OK;
}

}  // namespace lamina::loader
