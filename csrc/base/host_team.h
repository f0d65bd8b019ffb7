// The threads of the framework that calls us. Use them through Executor.
//
// PyTorch's OpenMP workers spin for milliseconds after each of its operations, on the cores that
// our pool would need. So between those operations our loops run on the same workers. Nothing is
// linked against OpenMP: the bindings hand over the entry point of the runtime that is loaded.
#pragma once

#include "base/thread_pool.h"

namespace halftile::host_team {

// GOMP_parallel, which the runtimes of GCC, LLVM and Intel all export.
using Parallel = void (*)(void (*body)(void*), void* argument, unsigned threads, unsigned flags);

// Names the process's runtime, or null for none.
void set_runtime(Parallel parallel);

// Says how many threads the host gives the calling thread, itself included. Its loops take no more
// than that, until it passes 0.
void set_size(int threads);

// The most threads that a loop started by the calling thread may take.
int limit();

// Runs the work on at most `threads` of the team. Returns false, with nothing done, if the calling
// thread has no team, there is no runtime, or this is a forked child.
bool run(ThreadPool::Work& work, int threads);

}  // namespace halftile::host_team
