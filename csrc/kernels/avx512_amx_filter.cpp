// AMX's streaming filter with its test in AVX-512, as every CPU that has AMX can run it. amx.cpp
// has the same source for AVX2.
#include "kernels/amx/filter_stream.h"

namespace halftile {

extern constexpr QueryStream kAvx512ByteStream = stream_past_panel<Dtype::int8>;
extern constexpr QueryStream kAvx512Bf16Stream = stream_past_panel<Dtype::bfloat16>;

}  // namespace halftile
