// The tuner's winners, kept between processes as lines of "key=config".
//
// A line is added in one write, so processes need no lock. The last one for a key counts. Whatever
// goes wrong with the file costs only the time to tune again.
#pragma once

#include <filesystem>
#include <fstream>
#include <string>

namespace halftile {

struct TuningFile {
  static constexpr std::size_t kMostBytes = 512 << 10;  // past this, it starts again

  std::filesystem::path path;  // empty for none

  // The caller must check that the value makes sense.
  std::string load(const std::string& key) const {
    std::string text(kMostBytes + 1024, '\0');
    text.resize(std::ifstream(path).read(text.data(), text.size()).gcount());
    const std::size_t line = text.rfind('\n' + key + '=');
    if (line == text.npos) return {};
    const std::size_t first = line + key.size() + 2;
    return text.substr(first, text.find('\n', first) - first);
  }

  void save(const std::string& key, const std::string& value) const {
    std::error_code ignored;
    std::filesystem::create_directories(path.parent_path(), ignored);
    const bool full = std::filesystem::file_size(path, ignored) > kMostBytes && !ignored;
    std::ofstream(path, full ? std::ios::trunc : std::ios::app) << '\n' + key + '=' + value;
  }
};

}  // namespace halftile
