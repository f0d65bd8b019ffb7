// The tester takes doctest's options (see --help), and some of its own:
//
//   --require=portable,avx2   fail unless kernels of exactly these instruction sets ran
//   --only=amx                likewise, but leave the other kernels out
//   --list-kernels            print what listings.h says, and run no tests
//   --list-searches           likewise
#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <string_view>

#include "support/coverage.h"
#include "support/listings.h"

namespace {

// A deadlock should fail, and say where: doctest answers SIGABRT by naming the running test.
void on_deadline(int) {
  constexpr std::string_view kMessage = "The tester has run for ten minutes, and is stuck.\n";
  [[maybe_unused]] const auto written = write(STDERR_FILENO, kMessage.data(), kMessage.size());
  std::abort();
}

}  // namespace

int main(int argc, char** argv) {
  std::signal(SIGALRM, on_deadline);
  alarm(600);

  const char* required = nullptr;
  for (int i = 1; i < argc; ++i) {
    const std::string_view option = argv[i];
    const char* const value = argv[i] + (option.find('=') + 1);
    if (option == "--list-kernels") return halftile::test::list_kernels(), 0;
    if (option == "--list-searches") return halftile::test::list_searches(), 0;
    if (option.starts_with("--only=")) halftile::test::select_only(value);
    if (option.starts_with("--only=") || option.starts_with("--require=")) required = value;
  }

  doctest::Context context(argc, argv);
  context.setOption("no-intro", true);
  bool passed = context.run() == 0;
  if (context.shouldExit()) return !passed;

  halftile::test::print_coverage();
  if (required) passed &= halftile::test::ran_exactly(required);
  return !passed;
}
