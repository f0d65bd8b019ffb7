// Memory between two pages that fault when touched. Unlike a sanitizer, this also works on the
// optimised machine code that ships, and under an emulator.
#pragma once

#include "base/types.h"

namespace halftile::test {

// The end of a buffer that touches its guard page. Only one can, so tests try both.
enum class Edge { back, front };
inline constexpr Edge kEdges[] = {Edge::back, Edge::front};

// Fresh memory is full of this, which is NaN in every floating-point type.
inline constexpr char kPoison = '\xff';

class Guarded {
 public:
  explicit Guarded(Size bytes, Edge edge = Edge::back);
  ~Guarded();
  Guarded(const Guarded&) = delete;
  Guarded& operator=(const Guarded&) = delete;

  char* data() const { return data_; }
  Size size() const { return size_; }

 private:
  char* mapping_;
  Size mapped_;
  char* data_;
  Size size_;
};

}  // namespace halftile::test
