#include "models/attention_tasks.h"

namespace halftile {

void AttentionTasks::run(const Attention& attention) {
  // In generation there may be fewer heads of keys than threads, so long contexts are cut up too.
  const bool few = std::ssize(tasks_) < 4 * executor_.threads() && executor_.threads() > 1;
  const auto is_long = [](const Query& query) { return query.end > Attention::kSpan; };
  if (few && std::ranges::any_of(queries_, is_long)) {
    run_by_span(attention);
  } else {
    executor_.run(std::ssize(tasks_), [&](Size i, const Worker& worker) {
      const Task& task = tasks_[i];
      attention.attend(queries_of(task), task.spans, task.offset, scratch_[worker.slot()]);
    });
  }
  queries_.clear();
  tasks_.clear();
}

void AttentionTasks::run_by_span(const Attention& attention) {
  pieces_.clear();
  Size bytes = 0;
  for (Task& task : tasks_) {
    task.parts = bytes;
    for (auto [index, end] = Attention::spans_seen(queries_of(task)); index < end; ++index) {
      pieces_.push_back({&task, index, task.spans[index] + task.offset, bytes});
      bytes += attention.part_bytes(task.count);
    }
  }
  std::ranges::sort(pieces_, {}, &Piece::span);  // so that one piece's prefetching serves the next
  char* const parts = parts_.reserve(bytes);
  executor_.run(std::ssize(pieces_), [&](Size i, const Worker& worker) {
    const Piece& piece = pieces_[i];
    attention.attend_span(queries_of(*piece.task), piece.index, piece.span, parts + piece.part,
                          scratch_[worker.slot()]);
  });
  executor_.run(std::ssize(tasks_), executor_.threads_for(bytes, 32 << 10),
                [&](Size i, const Worker&) {
                  attention.merge(queries_of(tasks_[i]), parts + tasks_[i].parts);
                });
}

}  // namespace halftile
