#include "support/guarded.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <new>

namespace halftile::test {

Guarded::Guarded(Size bytes, Edge edge) : size_(bytes) {
  const Size page = sysconf(_SC_PAGESIZE), inner = round_up(bytes, page);
  mapped_ = inner + 2 * page;
  void* mapping = mmap(nullptr, mapped_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  mapping_ = static_cast<char*>(mapping);
  char* const first = mapping_ + page;
  if (inner > 0 && mprotect(first, inner, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
  std::memset(first, kPoison, inner);
  data_ = edge == Edge::front ? first : first + inner - bytes;
}

Guarded::~Guarded() { munmap(mapping_, mapped_); }

}  // namespace halftile::test
