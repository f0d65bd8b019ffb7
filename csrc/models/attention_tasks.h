// Shares one layer's attention among the threads.
#pragma once

#include <vector>

#include "base/executor.h"
#include "models/attention.h"

namespace halftile {

class AttentionTasks {
 public:
  explicit AttentionTasks(Executor& executor) : executor_(executor), scratch_(executor.threads()) {}

  // The queries that are added next all read this head of a cache.
  void begin_head(char* const* spans, Size offset) {
    tasks_.push_back({spans, offset, std::ssize(queries_)});
  }

  void add(const Query& query) {
    if (const Task last = tasks_.back(); last.count == Attention::kQueries) {
      begin_head(last.spans, last.offset);
    }
    queries_.push_back(query);
    ++tasks_.back().count;
  }

  // Answers the queries, and forgets them.
  void run(const Attention& attention);

 private:
  struct Task {
    char* const* spans;
    Size offset;
    Size first;
    Size count = 0;
    Size parts = 0;  // where they begin in `parts_`
  };

  // One span of a task.
  struct Piece {
    const Task* task;
    Size index;
    const char* span;
    Size part;
  };

  std::span<const Query> queries_of(const Task& task) const {
    return std::span(queries_).subspan(task.first, task.count);
  }
  void run_by_span(const Attention& attention);

  Executor& executor_;
  std::vector<Attention::Scratch> scratch_;
  std::vector<Query> queries_;
  std::vector<Task> tasks_;
  std::vector<Piece> pieces_;
  Buffer parts_;
};

}  // namespace halftile
