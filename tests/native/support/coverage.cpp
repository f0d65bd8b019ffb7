#include "support/coverage.h"

#include <cstdio>
#include <set>
#include <sstream>

namespace halftile::test {
namespace {

struct Record {
  std::string name;
  std::string isa;
  std::string fallback_reason;
};

std::vector<Record> records;
std::set<std::string> selected;

std::set<std::string> split(const std::string& text) {
  std::set<std::string> items;
  std::istringstream list(text);
  for (std::string item; std::getline(list, item, ',');) items.insert(item);
  return items;
}

}  // namespace

void select_only(const std::string& sets) { selected = split(sets); }

bool is_selected(const char* isa, const std::string& fallback_reason) {
  if (selected.contains(isa)) REQUIRE(fallback_reason == "");
  return selected.empty() || selected.contains(isa);
}

void record_kernel(const char* name, const char* isa, const std::string& fallback_reason) {
  for (const Record& record : records) {
    if (record.name == name) return;
  }
  records.push_back({name, isa, fallback_reason});
}

void print_coverage() {
  for (const auto& [name, isa, fallback_reason] : records) {
    if (fallback_reason.empty()) {
      std::printf("ran      %s\n", name.c_str());
    } else {
      std::printf("skipped  %s: %s\n", name.c_str(), fallback_reason.c_str());
    }
  }
}

bool ran_exactly(const std::string& wanted) {
  const std::set<std::string> required = split(wanted);
  std::set<std::string> ran;
  for (const Record& record : records) {
    if (record.fallback_reason.empty()) ran.insert(record.isa);
  }

  for (const std::string& isa : required) {
    if (!ran.contains(isa)) std::printf("FAILED: no %s kernel ran\n", isa.c_str());
  }
  for (const std::string& isa : ran) {
    if (!required.contains(isa)) {
      std::printf("FAILED: %s kernels ran, but --require does not list them\n", isa.c_str());
    }
  }
  return ran == required;
}

}  // namespace halftile::test
