// Takes apart an instruction with a three-byte VEX prefix, in the opcode map of AMX.
#pragma once

#include <ucontext.h>

#include <cstdint>
#include <cstring>
#include <optional>

namespace halftile::amx_emulator {

enum class Prefix { none, x66, xf3, xf2 };

struct Instruction {
  int opcode;
  Prefix prefix;
  int reg;
  int rm;
  int vvvv;
  bool has_memory;
  bool has_sib;
  std::uint64_t base;    // with the displacement
  std::uint64_t scaled;  // the index times its scale, which for a tile is the stride
  int length;
};

inline std::uint64_t general_register(const mcontext_t& context, int number) {
  constexpr int kSlots[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                            REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
  return context.gregs[kSlots[number]];
}

// The next instruction, if it has one of AMX's opcodes.
inline std::optional<Instruction> decode(const mcontext_t& context) {
  const auto* const start = reinterpret_cast<const std::uint8_t*>(context.gregs[REG_RIP]);
  constexpr int kVex = 0xc4, kMap0f38 = 2, kWideOrLong = 0x84;
  if (start[0] != kVex || (start[1] & 31) != kMap0f38 || start[2] & kWideOrLong) return {};
  const int opcode = start[3];
  if (opcode != 0x49 && opcode != 0x4b && opcode != 0x5c && opcode != 0x5e) return {};

  // VEX stores inverted the fourth bits of register numbers, and all of vvvv.
  const auto fourth = [&](int bit) { return start[1] >> bit & 1 ? 0 : 8; };
  const int modrm = start[4], mod = modrm >> 6;
  Instruction i{};
  i.opcode = opcode;
  i.prefix = static_cast<Prefix>(start[2] & 3);
  i.reg = (modrm >> 3 & 7) + fourth(7);
  i.rm = (modrm & 7) + fourth(5);
  i.vvvv = ~start[2] >> 3 & 15;
  i.has_memory = mod != 3;
  i.has_sib = i.has_memory && (modrm & 7) == 4;
  i.length = 5 + i.has_sib;
  if (!i.has_memory) return i;

  int base = i.rm;
  if (i.has_sib) {
    const int sib = start[5], index = (sib >> 3 & 7) + fourth(6);
    if (index != 4) i.scaled = general_register(context, index) << (sib >> 6);
    base = (sib & 7) + fourth(5);
  }
  const bool baseless = mod == 0 && base % 8 == 5;
  std::int32_t displacement = 0;
  if (mod == 1) {
    displacement = static_cast<std::int8_t>(start[i.length++]);
  } else if (mod == 2 || baseless) {
    std::memcpy(&displacement, start + i.length, 4);
    i.length += 4;
  }
  const std::uint64_t next = context.gregs[REG_RIP] + i.length;
  i.base = displacement + (!baseless ? general_register(context, base) : i.has_sib ? 0 : next);
  return i;
}

}  // namespace halftile::amx_emulator
