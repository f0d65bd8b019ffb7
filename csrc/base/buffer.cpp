#include "base/buffer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <mutex>
#include <new>

namespace halftile {
namespace {

constexpr Size kHugePage = Buffer::kHugePage;
constexpr std::align_val_t kAlignment{kCacheLine};

Size whole_pages(Size bytes) { return round_up(bytes, sysconf(_SC_PAGESIZE)); }

// Maps memory that starts on a huge page, or returns null. The end is not rounded up to one, so the
// remainder lies in small pages and nothing is wasted.
char* map_aligned(Size bytes) {
  const Size length = whole_pages(bytes);
  void* mapping =
      mmap(nullptr, length + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  const Size lead = -reinterpret_cast<std::uintptr_t>(mapping) % kHugePage;
  char* start = static_cast<char*>(mapping) + lead;
  if (lead > 0) munmap(mapping, lead);
  munmap(start + length, kHugePage - lead);
#if defined(MADV_HUGEPAGE)
  madvise(start, length, MADV_HUGEPAGE);  // only advice: small pages serve if it is refused
#endif
  return start;
}

// Hands out consecutive pages of a larger mapping. Each taker unmaps its own, so none pins
// another's.
class PageArena {
 public:
  static constexpr Size kMapping = 16 * kHugePage;

  char* take(Size bytes) {
    // Never wait: in a forked child the lock may be held for good.
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return nullptr;
    const Size length = whole_pages(bytes);
    if (length > left_) {
      if (left_ > 0) munmap(next_, left_);
      next_ = map_aligned(kMapping);
      left_ = next_ ? kMapping : 0;
      if (!next_) return nullptr;
    }
    left_ -= length;
    return std::exchange(next_, next_ + length);
  }

 private:
  std::mutex mutex_;
  char* next_ = nullptr;
  Size left_ = 0;
};

constinit PageArena arena;

}  // namespace

Buffer::Buffer(Size bytes) : size_(bytes), mapped_(bytes >= kHugePage) {
  data_ = mapped_ ? map_aligned(bytes) : ::operator new(bytes, kAlignment);
  if (data_ == nullptr) throw std::bad_alloc();
}

Buffer Buffer::lasting(Size bytes) {
  // Smaller ones would waste too much of their last page, and larger ones gain nothing.
  const bool shares = bytes >= 32 * whole_pages(1) && bytes <= PageArena::kMapping / 2;
  char* const pages = shares ? arena.take(bytes) : nullptr;
  if (pages == nullptr) return Buffer(bytes);
  Buffer buffer;
  buffer.data_ = pages;
  buffer.size_ = bytes;
  buffer.mapped_ = true;
  return buffer;
}

Buffer::~Buffer() {
  if (mapped_) {
    munmap(data_, size_);
  } else {
    ::operator delete(data_, kAlignment);
  }
}

}  // namespace halftile
