// Shares one layer's attention among the threads.
#pragma once

#include <vector>

#include "base/executor.h"
#include "models/attention.h"

namespace halftile {

class AttentionTasks {
 public:
  explicit AttentionTasks(Executor& executor) : executor_(executor), scratch_(executor.threads()) {}

  // The queries that are added next all read this KV head: its GQA group's, at some positions.
  void begin_head(char* const* blocks, Size offset) {
    heads_.push_back({blocks, offset, std::ssize(queries_)});
  }

  void add(const Query& query) {
    queries_.push_back(query);
    ++heads_.back().count;
  }

  // Answers the queries, and forgets them.
  void run(const Attention& attention);

 private:
  struct Task {
    char* const* blocks;
    Size offset;
    Size first;
    Size count = 0;
    Size parts = 0;  // where they begin in `parts_`
  };

  // One block of a task.
  struct Piece {
    const Task* task;
    Size index;
    const char* block;
    Size part;
  };

  std::span<const Query> queries_of(const Task& task) const {
    return std::span(queries_).subspan(task.first, task.count);
  }
  void cut_into_tasks(Size strip_rows);
  void run_by_block(const Attention& attention);

  Executor& executor_;
  std::vector<Attention::Scratch> scratch_;
  std::vector<Query> queries_;
  std::vector<Task> heads_, tasks_;
  std::vector<Piece> pieces_;
  Buffer parts_;
};

}  // namespace halftile
