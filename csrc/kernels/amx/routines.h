// TileRoutines for AMX, at this file's vector width.
#pragma once

#include "kernels/amx/attention.h"
#include "kernels/amx/tile_loop.h"

namespace halftile {
namespace {

constexpr TileRoutines kTileRoutines = {.multiply = multiply_any_block,
                                        .store_row = store_row,
                                        .measure = measure,
                                        .attend = attend_on_tiles};

}  // namespace
}  // namespace halftile
