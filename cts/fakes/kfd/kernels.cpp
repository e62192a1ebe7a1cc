#include "kernels.hpp"

#include <elf.h>

#include <cstring>
#include <string_view>

#include "abi.hpp"
#include "system.hpp"

namespace lamina::kfd {
namespace {

// The name of the dynamic symbol at `offset` in a loaded code object, or nothing.
std::string_view symbol_at(const std::byte* image, uint64_t offset) {
  const auto& header = *reinterpret_cast<const Elf64_Ehdr*>(image);
  const uint32_t* hash_table = nullptr;
  const Elf64_Sym* symbols = nullptr;
  const char* names = nullptr;
  for (const Elf64_Phdr& segment :
       std::span(reinterpret_cast<const Elf64_Phdr*>(image + header.e_phoff), header.e_phnum)) {
    if (segment.p_type != PT_DYNAMIC) continue;
    const auto* entry = reinterpret_cast<const Elf64_Dyn*>(image + segment.p_vaddr);
    for (; entry->d_tag != DT_NULL; ++entry) {
      const std::byte* table = image + entry->d_un.d_ptr;
      if (entry->d_tag == DT_HASH) hash_table = reinterpret_cast<const uint32_t*>(table);
      if (entry->d_tag == DT_SYMTAB) symbols = reinterpret_cast<const Elf64_Sym*>(table);
      if (entry->d_tag == DT_STRTAB) names = reinterpret_cast<const char*>(table);
    }
  }
  if (hash_table == nullptr || symbols == nullptr || names == nullptr) return {};
  // The second word of the hash table counts the symbols.
  for (const Elf64_Sym& symbol : std::span(symbols, hash_table[1])) {
    if (symbol.st_value == offset) return names + symbol.st_name;
  }
  return {};
}

// A code object is loaded whole, so its ELF header starts some page before the descriptor.
std::string_view kernel_name(const PageTable& table, uint64_t descriptor) {
  const std::span<const std::byte> before = table.mapped_before(descriptor);
  for (uint64_t end = whole_pages(before.size()); end != 0; end -= kPageSize) {
    const std::span<const std::byte> image = before.subspan(end - kPageSize);
    if (std::memcmp(image.data(), ELFMAG, SELFMAG) == 0)
      return symbol_at(image.data(), image.size());
  }
  return {};
}

class Arguments {
 public:
  Arguments(const PageTable& table, uint64_t address) : table_(table), address_(address) {}

  uint64_t wide(uint64_t offset) const { return table_.at<uint64_t>(address_ + offset); }
  uint32_t narrow(uint64_t offset) const { return table_.at<uint32_t>(address_ + offset); }

 private:
  const PageTable& table_;
  uint64_t address_;
};

bool run_hip_kernel(const PageTable& table, std::string_view name, const Arguments& arguments) {
  if (name == "__amd_rocclr_fillBufferAligned.kd") {
    const uint64_t start = arguments.wide(0);
    const uint64_t pattern_size = uint64_t{arguments.narrow(16)} * arguments.narrow(20);
    table.fill(start, arguments.wide(24) - start, table.translate(arguments.wide(8), pattern_size));
    return true;
  }
  if (name == "__amd_rocclr_copyBuffer.kd") {
    table.copy(arguments.wide(8), arguments.wide(0), arguments.wide(16));
    return true;
  }
  // It prepares the heap behind a kernel's `malloc`.
  return name == "__amd_rocclr_initHeap.kd";
}

// ROCr's three kernels have no names. Each has the grid's width as its last argument.
bool run_rocr_kernel(const PageTable& table, const Arguments& arguments, uint32_t grid_width) {
  const uint64_t start = arguments.wide(0);
  if (arguments.narrow(28) == grid_width) {
    const uint32_t pattern = arguments.narrow(24);
    table.fill(start, arguments.wide(16) - start, std::as_bytes(std::span(&pattern, 1)));
  } else if (arguments.narrow(48) == grid_width) {  // a copy between unlike alignments
    table.copy(arguments.wide(8), start, arguments.wide(32) - start);
  } else if (arguments.narrow(80) == grid_width) {
    table.copy(arguments.wide(8), start, arguments.wide(64) - start);
  } else {
    return false;
  }
  return true;
}

}  // namespace

void run_kernel(const PageTable& table, uint64_t descriptor, uint64_t arguments,
                uint32_t grid_width) {
  const std::string_view name = kernel_name(table, descriptor);
  const bool known = name.empty() ? run_rocr_kernel(table, {table, arguments}, grid_width)
                                  : run_hip_kernel(table, name, {table, arguments});
  if (known || settings().skip_unknown_kernels) return;
  die("cannot run the kernel '" + std::string(name) +
      "'; set LAMINA_KFD_SKIP_KERNELS=1 to let such kernels do nothing");
}

}  // namespace lamina::kfd
