// The bytes behind device memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace lamina::sim {

// Repeats the four bytes of `pattern`, in step with the addresses.
void fill_bytes(std::byte* target, uint64_t size, uint32_t pattern);

// A file that several processes have mapped.
class SharedFile {
 public:
  // Takes the descriptor over. NULL if it does not map, or has fewer than `size` bytes.
  static std::unique_ptr<SharedFile> map(int descriptor, uint64_t size);
  SharedFile(int descriptor, std::span<std::byte> bytes) : descriptor_(descriptor), bytes_(bytes) {}
  SharedFile(const SharedFile&) = delete;
  SharedFile& operator=(const SharedFile&) = delete;
  ~SharedFile();

  int descriptor() const { return descriptor_; }
  std::span<std::byte> bytes() const { return bytes_; }

 private:
  int descriptor_;
  std::span<std::byte> bytes_;
};

// Until it is shared, it costs host memory only where it holds something other than one repeated
// pattern.
class Store {
 public:
  explicit Store(uint64_t size) : size_(size) {}
  explicit Store(std::unique_ptr<SharedFile> file)
      : size_(file->bytes().size()), file_(std::move(file)) {}

  uint64_t size() const { return size_; }
  // NULL unless it is shared.
  const SharedFile* file() const { return file_.get(); }
  void move_into(std::unique_ptr<SharedFile> file);
  void fill(uint64_t offset, uint64_t size, uint32_t pattern);
  void read(uint64_t offset, std::byte* target, uint64_t size);
  void write(uint64_t offset, const std::byte* source, uint64_t size);

 private:
  struct Chunk {
    uint32_t pattern = 0xA7A7A7A7;  // new memory is not zero
    std::unique_ptr<uint32_t[]> words;
  };

  // Calls `visit(chunk, chunk_size, start, length)` for each part of the range.
  template <class Visit>
  void for_each_chunk(uint64_t offset, uint64_t size, Visit visit);
  static std::byte* bytes_of(Chunk& chunk, uint64_t chunk_size);

  uint64_t size_;
  std::vector<Chunk> chunks_;
  std::unique_ptr<SharedFile> file_;
};

}  // namespace lamina::sim
