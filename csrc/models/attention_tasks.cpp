#include "models/attention_tasks.h"

namespace halftile {

// In prefill the later queries take longer, so the threads need several tasks each to end together.
void AttentionTasks::cut_into_tasks(Size strip_rows) {
  constexpr Size kTasksPerThread = 8, kFewestQueries = 24;
  const Size even = std::ssize(queries_) / (kTasksPerThread * executor_.threads());
  const Size size = round_up(std::clamp(even, kFewestQueries, Attention::kQueries), strip_rows);
  for (const Task& head : heads_) {
    for (Size done = 0; done < head.count; done += size) {
      tasks_.push_back(
          {head.blocks, head.offset, head.first + done, std::min(size, head.count - done)});
    }
  }
}

void AttentionTasks::run(const Attention& attention) {
  cut_into_tasks(attention.strip_rows());
  // In decode there may be fewer KV heads than threads, so long contexts are cut up too.
  const bool few = std::ssize(tasks_) < 4 * executor_.threads() && executor_.threads() > 1;
  const auto is_long = [](const Query& query) { return query.end > Attention::kBlock; };
  if (few && std::ranges::any_of(queries_, is_long)) {
    run_by_block(attention);
  } else {
    executor_.run(std::ssize(tasks_), [&](Size i, const Worker& worker) {
      const Task& task = tasks_[i];
      attention.attend(queries_of(task), task.blocks, task.offset, scratch_[worker.slot()]);
    });
  }
  queries_.clear();
  heads_.clear();
  tasks_.clear();
}

void AttentionTasks::run_by_block(const Attention& attention) {
  pieces_.clear();
  Size bytes = 0;
  for (Task& task : tasks_) {
    task.parts = bytes;
    for (auto [index, end] = Attention::blocks_seen(queries_of(task)); index < end; ++index) {
      pieces_.push_back({&task, index, task.blocks[index] + task.offset, bytes});
      bytes += attention.part_bytes(task.count);
    }
  }
  std::ranges::sort(pieces_, {}, &Piece::block);  // so that one piece's prefetching serves the next
  char* const parts = parts_.reserve(bytes);
  executor_.run(std::ssize(pieces_), [&](Size i, const Worker& worker) {
    const Piece& piece = pieces_[i];
    attention.attend_block(queries_of(*piece.task), piece.index, piece.block, parts + piece.part,
                           scratch_[worker.slot()]);
  });
  executor_.run(std::ssize(tasks_), executor_.threads_for(bytes, 32 << 10),
                [&](Size i, const Worker&) {
                  attention.merge(queries_of(tasks_[i]), parts + tasks_[i].parts);
                });
}

}  // namespace halftile
