// Intel AMX. One instruction multiplies two 1 KiB tiles in 16 cycles: 512 BF16 multiply-adds a
// cycle, or 16 times AVX-512's FMA. So loads set the speed.
//
// Sums. With eight registers, 2 by 2 tiles of sums need the fewest loads: one for each product.
// That is still 64 bytes a cycle, more than L2 gives. So a panel's slice stays in L1, and the rows
// pass over it from L2 with the streaming hint, which keeps them from pushing it out.
//
// Blocks. The unit waits while sums are loaded and stored, so a slice is as deep as L1 allows. A
// weight from memory must serve some hundreds of rows, or the unit would outrun a core's share of
// the bandwidth. gemm/config.cpp has the sizes.
//
// Panels. They are 32 columns wide, so that a slice is contiguous: half of a wider one would use
// only half of L1's sets. The AVX-512 kernels read the same panels, two at a time.
//
// Side work. The vector units are idle while the tiles multiply, so amx/tile_loop.h lends them to
// the epilogue of the tile before, and to decoding or splitting the weights.
//
// Few rows. Up to 16 take 1 by 2 tiles. They stay on the tile unit, whose rounding no vector
// instruction shares, and so a row's bits do not depend on its batch.
//
// Tails. A new configuration costs about as much as a dozen products, and clears the sums. From 17
// to 32 rows the lower tiles overlap the upper ones, so all the tiles of a run share one.
//
// Vector width. This file has no AVX-512, which lets the emulator in tests/native/amx run its
// machine code on a CPU with only AVX2. Where the CPU has more, the tile loop comes from
// avx512_amx.cpp. Below some hundreds of columns a filter's threshold test takes longer than its
// product, so that too runs at the full width, in another file.
#include "kernels/amx/filter.h"
#include "kernels/amx/matmul.h"
#include "kernels/instruction_set.h"

namespace halftile {

constinit thread_local TileState tile_state{};

// Two sets, since a hypervisor may hide either product.
extern constexpr InstructionSet kAmxBf16 = {
    .name = "amx",
    .needs = feature::avx2_fma | feature::amx_tile | feature::amx_bf16,
    .matmul = {tile_matmul_kernel<Dtype::bfloat16>("bf16_32x32_amx")},
    .filters = {tile_filter_kernel<Dtype::bfloat16>("bf16_32x32_amx")},
};

extern constexpr InstructionSet kAmxInt8 = {
    .name = "amx",
    .needs = feature::avx2_fma | feature::amx_tile | feature::amx_int8,
    .matmul = {tile_matmul_kernel<Dtype::int8>("i8_32x32_amx")},
    .filters = {tile_filter_kernel<Dtype::int8>("i8_32x32_amx")},
};

}  // namespace halftile
