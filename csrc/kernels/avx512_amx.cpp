// AMX's tile loop with AVX-512 beside it, as every CPU that has AMX can run it. amx.cpp has the
// same source for AVX2.
#include "kernels/amx/routines.h"

namespace halftile {

extern constexpr TileRoutines kAvx512TileRoutines = kTileRoutines;

}  // namespace halftile
