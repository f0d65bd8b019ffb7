// What the tester prints for others to read, since one build cannot see into another.
#pragma once

namespace halftile::test {

// The registry, a JSON object a line. The tests of the choice of kernel read another architecture's
// from it.
void list_kernels();

// A line for each of some searches with each usable filter: its name, and a hash of every bit of
// its results. The filter is not named, so all builds on all CPUs must print the same set of lines.
void list_searches();

}  // namespace halftile::test
