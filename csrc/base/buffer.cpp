#include "base/buffer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <new>

namespace halftile {
namespace {

constexpr Size kHugePage = 2 << 20;
constexpr std::align_val_t kAlignment{kCacheLine};

// Maps memory that starts on a huge page. The end is not rounded up to one, so the remainder lies
// in small pages and nothing is wasted.
void* map_aligned(Size bytes) {
  const Size length = round_up(bytes, sysconf(_SC_PAGESIZE));
  void* mapping =
      mmap(nullptr, length + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  const Size lead = -reinterpret_cast<std::uintptr_t>(mapping) % kHugePage;
  char* start = static_cast<char*>(mapping) + lead;
  if (lead > 0) munmap(mapping, lead);
  munmap(start + length, kHugePage - lead);
#if defined(MADV_HUGEPAGE)
  madvise(start, length, MADV_HUGEPAGE);  // only advice: small pages serve if it is refused
#endif
  return start;
}

}  // namespace

Buffer::Buffer(Size bytes)
    : data_(bytes >= kHugePage ? map_aligned(bytes) : ::operator new(bytes, kAlignment)),
      size_(bytes) {}

Buffer::~Buffer() {
  if (size_ >= kHugePage) {
    munmap(data_, size_);
  } else {
    ::operator delete(data_, kAlignment);
  }
}

}  // namespace halftile
