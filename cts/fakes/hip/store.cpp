#include "store.hpp"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>

namespace lamina::sim {
namespace {

constexpr uint64_t kChunkSize = 64 << 10;

// Fills as if `target` lay at `position`.
void fill_in_step(std::byte* target, uint64_t size, uint32_t pattern, uint64_t position) {
  const uint32_t first = std::rotr(pattern, static_cast<int>(position % 4 * 8));
  uint64_t done = std::min<uint64_t>(size, 4);
  std::memcpy(target, &first, done);
  for (; done < size; done *= 2) std::memcpy(target + done, target, std::min(done, size - done));
}

}  // namespace

void fill_bytes(std::byte* target, uint64_t size, uint32_t pattern) {
  fill_in_step(target, size, pattern, reinterpret_cast<uintptr_t>(target));
}

std::unique_ptr<SharedFile> SharedFile::map(int descriptor, uint64_t size) {
  struct stat file {};
  const bool fits = fstat(descriptor, &file) == 0 && static_cast<uint64_t>(file.st_size) >= size;
  void* bytes =
      fits ? mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0) : MAP_FAILED;
  if (bytes != MAP_FAILED) {
    return std::make_unique<SharedFile>(descriptor,
                                        std::span(static_cast<std::byte*>(bytes), size));
  }
  if (descriptor >= 0) close(descriptor);
  return nullptr;
}

SharedFile::~SharedFile() {
  munmap(bytes_.data(), bytes_.size());
  close(descriptor_);
}

void Store::move_into(std::unique_ptr<SharedFile> file) {
  read(0, file->bytes().data(), size_);
  chunks_.clear();
  file_ = std::move(file);
}

template <class Visit>
void Store::for_each_chunk(uint64_t offset, uint64_t size, Visit visit) {
  chunks_.resize((size_ + kChunkSize - 1) / kChunkSize);
  for (const uint64_t end = offset + size; offset < end;) {
    const uint64_t start = offset % kChunkSize;
    const uint64_t length = std::min(kChunkSize - start, end - offset);
    visit(chunks_[offset / kChunkSize], std::min(kChunkSize, size_ - (offset - start)), start,
          length);
    offset += length;
  }
}

std::byte* Store::bytes_of(Chunk& chunk, uint64_t chunk_size) {
  if (chunk.words == nullptr) {
    chunk.words.reset(new uint32_t[(chunk_size + 3) / 4]);
    fill_bytes(reinterpret_cast<std::byte*>(chunk.words.get()), chunk_size, chunk.pattern);
  }
  return reinterpret_cast<std::byte*>(chunk.words.get());
}

void Store::fill(uint64_t offset, uint64_t size, uint32_t pattern) {
  if (file_ != nullptr) return fill_bytes(&file_->bytes()[offset], size, pattern);
  for_each_chunk(offset, size, [&](Chunk& chunk, uint64_t whole, uint64_t start, uint64_t length) {
    if (length == whole) {
      chunk = {.pattern = pattern};
    } else if (chunk.words != nullptr || chunk.pattern != pattern) {
      fill_bytes(bytes_of(chunk, whole) + start, length, pattern);
    }
  });
}

void Store::read(uint64_t offset, std::byte* target, uint64_t size) {
  if (file_ != nullptr) return void(std::memcpy(target, &file_->bytes()[offset], size));
  for_each_chunk(offset, size, [&](Chunk& chunk, uint64_t whole, uint64_t start, uint64_t length) {
    if (chunk.words == nullptr) {
      fill_in_step(target, length, chunk.pattern, start);
    } else {
      std::memcpy(target, bytes_of(chunk, whole) + start, length);
    }
    target += length;
  });
}

void Store::write(uint64_t offset, const std::byte* source, uint64_t size) {
  if (file_ != nullptr) return void(std::memcpy(&file_->bytes()[offset], source, size));
  for_each_chunk(offset, size, [&](Chunk& chunk, uint64_t whole, uint64_t start, uint64_t length) {
    std::memcpy(bytes_of(chunk, whole) + start, source, length);
    source += length;
  });
}

}  // namespace lamina::sim
