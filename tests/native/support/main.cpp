// The tester takes doctest's options (see --help), and one of its own:
//
//   --require=portable,avx2   fail unless kernels of exactly these instruction sets ran
#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <string_view>

#include "support/coverage.h"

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

  doctest::Context context(argc, argv);
  context.setOption("no-intro", true);
  bool passed = context.run() == 0;
  if (context.shouldExit()) return !passed;

  halftile::test::print_coverage();
  constexpr std::string_view kRequire = "--require=";
  for (int i = 1; i < argc; ++i) {
    if (std::string_view(argv[i]).starts_with(kRequire)) {
      passed &= halftile::test::ran_exactly(argv[i] + kRequire.size());
    }
  }
  return !passed;
}
