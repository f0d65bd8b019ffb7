// Intel AMX. One instruction multiplies two 1 KiB tiles in 16 cycles: 512 BF16 multiply-adds a
// cycle, or 16 times AVX-512's FMA. So loads set the speed. These shapes follow from that
// arithmetic and from oneDNN's choices; none has been timed.
//
// Sums. With eight registers, 2 by 2 tiles of sums need the fewest loads: one for each product.
// That is still 64 bytes a cycle, the most that L2 can give. So B is loaded with the streaming
// hint, which leaves L1 to A's rows, and a panel's second half finds them there.
//
// Blocks. Loading and storing the sums costs about as much as four steps of 32 along K, and the
// unit waits meanwhile. So a slice is 512 or more deep, and is sized for three quarters of L2 where
// the vector kernels' is for L1. A weight from memory must serve some hundreds of rows, or the unit
// would outrun a core's share of the bandwidth. gemm/blocking.py has the sizes.
//
// Panels. They are the AVX-512 kernels', 64 columns of pairs, which is oneDNN's layout as well. One
// packed matrix thus serves both BF16 rows here and float32 rows there.
//
// Few rows. Up to 16 take 1 by 4 tiles, which read a panel once and in order, and could take 64
// bytes of it a cycle: several times what memory gives a core. They stay on the tile unit, whose
// rounding no vector instruction shares, and so a row's bits do not depend on its batch.
//
// Tails. A new configuration costs about as much as a dozen products, and clears the sums. From 17
// to 32 rows the lower tiles overlap the upper ones, so all the tiles of a run share one.
//
// Filters. Below some hundreds of columns the threshold test takes longer than the product, so it
// runs at the CPU's full vector width, in another file. This one has no AVX-512, which lets the
// model in tests/native/amx run its machine code on a CPU with only AVX2.
#include "kernels/amx/filter.h"
#include "kernels/amx/matmul.h"
#include "kernels/instruction_set.h"

namespace halftile {

// Two sets, since a hypervisor may hide either product.
extern constexpr InstructionSet kAmxBf16 = {
    .name = "amx",
    .needs = feature::avx2_fma | feature::amx_tile | feature::amx_bf16,
    .matmul = {tile_matmul_kernel("bf16_32x64_amx")},
    .filters = {tile_filter_kernel<Dtype::bfloat16>("bf16_32x32_amx")},
};

extern constexpr InstructionSet kAmxInt8 = {
    .name = "amx",
    .needs = feature::avx2_fma | feature::amx_tile | feature::amx_int8,
    .filters = {tile_filter_kernel<Dtype::int8>("i8_32x32_amx")},
};

}  // namespace halftile
