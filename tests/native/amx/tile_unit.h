// One thread's AMX state, and the instructions on it, as Intel's manual defines them.
#pragma once

#include <cstddef>
#include <cstdint>

namespace halftile::amx_emulator {

// Ends the process where the hardware would fault, with the reason.
[[noreturn]] void fault(const char* reason);

class TileUnit {
 public:
  void load_configuration(const char* from);
  void store_configuration(char* to) const;
  void release();

  void zero(int tile);
  void load(int tile, const char* from, std::ptrdiff_t stride);
  void store(int tile, char* to, std::ptrdiff_t stride) const;

  void multiply_bfloat16(int c, int a, int b);
  void multiply_bytes(int c, int a, bool a_signed, int b, bool b_signed);

  int rows(int tile) const { return configuration_.rows[tile]; }
  int words(int tile) const { return configuration_.row_bytes[tile] / 4; }

 private:
  static constexpr int kTiles = 8, kRows = 16, kWords = 16;

  struct Configuration {
    std::uint8_t palette;
    std::uint8_t start_row;
    std::uint8_t reserved[14];
    std::uint16_t row_bytes[16];
    std::uint8_t rows[16];
  };

  void require_configured(int tile) const;
  void require_words(int tile) const;
  void require_product(int c, int a, int b) const;

  Configuration configuration_;
  std::uint32_t data_[kTiles][kRows][kWords];  // zero outside each tile's shape
};

}  // namespace halftile::amx_emulator
