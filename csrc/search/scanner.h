// Takes some of a batch's queries over one leaf: through the screen if there is one, then through
// the filter, and on to the reducer.
#pragma once

#include <cstring>
#include <numeric>
#include <optional>

#include "search/operands.h"
#include "search/reducer.h"
#include "search/screen.h"
#include "search/select.h"

namespace halftile {

template <Reducer R>
class Scanner {
 public:
  Scanner(QueryBatch& batch, R& reducer)
      : batch_(batch), reducer_(reducer), z_(batch.metric.padded()) {}

  void enter(const Segment& segment, const float* offsets) {
    offsets_ = offsets ? offsets : segment.quantized.offsets.data();
    if (segment_ == &segment && load_ == batch_.loads) return;
    if (segment_ != &segment)
      margins_.emplace(batch_.metric, segment.filter, segment.margins.width());
    segment_ = &segment;
    load_ = batch_.loads;
    whole_.reset(segment.quantized, *margins_, batch_.size());
    screen_ = segment.screen();
    if (screen_) project_queries();
  }

  // `next` is the leaf that will probably follow, whose rows are fetched meanwhile.
  void scan(const Node& leaf, const Node& next, std::span<const int> queries) {
    leaf_ = &leaf;
    next_leaf_ = &next;
    scaler_ = &segment_->scaler(leaf);
    if (std::ssize(queries) > kMaxFilterRows) segment_->prefetch_terms(next);
    if (screen_ && screen(queries)) return filter_marked(queries);
    queries = queries.subspan(stream(queries));
    if (!queries.empty()) for_runs(whole_, [&](const Run& run) { filter(queries, run); });
  }

 private:
  // With fewer queries, the first and the last tile, whose tests overlap nothing, are too much.
  static constexpr Size kFewestStreamed = 64;

  // Consecutive panels.
  struct Run {
    Size position;
    Size panels;
    Size next;  // the position of the run after it
  };

  Size leaf_panels() const { return ceil_div(leaf_->rows, segment_->filter.nr); }

  // Of a panel of the leaf. After the last one comes the next leaf.
  Size position_of(Size panel) const {
    return panel < leaf_panels() ? leaf_->begin + panel * segment_->filter.nr : next_leaf_->begin;
  }

  template <class Body>
  void for_runs(const Operands& operands, const Body& body) const {
    const Size panels = leaf_panels();
    const Size most = ceil_div(
        panels, ceil_div(panels * operands.rows().panel_stride, segment_->filter.run_bytes));
    for (Size done = 0; done < panels; done += most) {
      const Size count = std::min(most, panels - done);
      body(Run{position_of(done), count, position_of(done + count)});
    }
  }

  void project_queries() {
    images_.reset(screen_->quantized, screen_->projection.margins, batch_.size());
    Projector projector(screen_->projection, batch_.size());
    for (Size first = 0; first < batch_.size(); first += Projector::kBatch) {
      const Size count = std::min(Projector::kBatch, batch_.size() - first);
      projector.project(count, [&](Size i) -> const Point& { return batch_.points[first + i]; });
      for (Size i = 0; i < count; ++i) {
        images_.set_query(first + i, nullptr,
                          [&](char* to) { return projector.round_query(i, to); });
      }
    }
  }

  // The rows' and then the queries'. Those in no cluster get numbers that match nothing.
  void read_clusters(std::span<const int> queries) {
    clusters_.resize(leaf_->rows + queries.size());
    if constexpr (KnowsClusters<R>) {
      auto next = clusters_.begin();
      for (int at = leaf_->begin; at < leaf_->end; ++at)
        *next++ = reducer_.cluster_of_row(at).value_or(-1);
      for (const int q : queries) *next++ = reducer_.cluster_of_query(q).value_or(-2);
    }
  }

  // Marks the panels in which each query has a hit, and says whether the marks are worth using. A
  // screen that keeps letting most through is tried ever more seldom.
  bool screen(std::span<const int> queries) {
    if (resting_ > 0) {
      --resting_;
      return false;
    }
    if (reducer_.limit(queries[queries.size() / 2]) == kInfinity) return false;
    const Size count = std::ssize(queries), begin = leaf_->begin;
    marks_.assign(leaf_panels() * count, false);
    read_clusters(queries);
    const auto query_of = [&](int q, double limit) {
      return images_.filter_query(q, limit, [&](const QueryTerms& terms, const char* codes) {
        const double distance = margins_->distance_at(limit);
        return screen_->projection.margins.query_within(terms, codes, distance);
      });
    };
    // Hits are many, so there is no branch and no division here.
    const std::uint64_t inverse_nr = ceil_div(Size{1} << 32, segment_->filter.nr);
    const auto mark = [=, marks = marks_.data(), asking = clusters_.data() + leaf_->rows,
                       held = clusters_.data()](std::span<const Hit> hits, Size first,
                                                Size position) {
      for (const Hit& hit : hits) {
        const Size i = first + hit.query, row = position + hit.row - begin;
        marks[(row * inverse_nr >> 32) * count + i] |= !KnowsClusters<R> || asking[i] != held[row];
      }
    };
    for_runs(images_, [&](const Run& run) { multiply(images_, queries, run, query_of, mark); });

    const bool pays =
        std::reduce(marks_.begin(), marks_.end(), 0) <= screen_->most_marked * marks_.size();
    failures_ = pays ? 0 : std::min(failures_ + 1, 16);
    resting_ = failures_ * failures_ / 8;
    return pays;
  }

  const FilterQuery& whole_query(int q, double limit) {
    const Scaler& scaler = *scaler_;
    if (whole_.query(q).scaler != &scaler) {
      whole_.set_query(q, &scaler, [&](char* to) {
        return margins_->round_query(batch_.points[q], scaler, z_.data(), to);
      });
    }
    return whole_.filter_query(q, limit, [&](const QueryTerms& terms, const char* codes) {
      return margins_->filter_query(terms, codes, limit);
    });
  }

  // Takes each panel with the queries that marked it.
  void filter_marked(std::span<const int> queries) {
    const Size count = std::ssize(queries), panels = leaf_panels();
    const auto next_marked = [&](Size panel) -> Size {
      const char* const first = marks_.data();
      const void* found = std::memchr(first + panel * count, true, (panels - panel) * count);
      return found ? (static_cast<const char*>(found) - first) / count : panels;
    };
    chosen_.resize(count);
    for (Size panel = next_marked(0), next; panel < panels; panel = next) {
      next = next_marked(panel + 1);
      const char* const marks = &marks_[panel * count];
      Size chosen = 0;
      for (Size i = 0; i < count; ++i) {
        chosen_[chosen] = queries[i];
        chosen += marks[i];
      }
      filter(std::span(chosen_).first(chosen), {position_of(panel), 1, position_of(next)});
    }
  }

  void filter(std::span<const int> queries, const Run& run) {
    const Segment& segment = *segment_;
    const auto query_of = [&](int q, double limit) { return whole_query(q, limit); };
    const auto take = [&](std::span<const Hit> hits, Size first, int position) {
      hand_over(hits, &queries[first], position);
    };
    batch_.counts.hits += multiply(whole_, queries, run, query_of, take);
    const Size rows = std::min(run.panels * segment.filter.nr, leaf_->end - run.position);
    batch_.counts.pairs += std::ssize(queries) * rows;
  }

  // Streams the queries past each panel, if the kernel can and their limits stay as they are.
  // Returns how many of them that has served, which is whole tiles.
  Size stream(std::span<const int> queries) {
    const Filter& kernel = segment_->filter;
    const Size count = std::ssize(queries) / kernel.mr * kernel.mr;
    if constexpr (FixesLimits<R>) {
      const auto is_gap = [](int q, int next) { return next != q + 1; };
      if (!kernel.stream || !reducer_.has_fixed_limits() || count < kFewestStreamed ||
          std::ranges::adjacent_find(queries, is_gap) != queries.end())
        return 0;
      streamed_.clear();
      for (const int q : queries.first(count))
        streamed_.push_back(whole_query(q, reducer_.limit(q)));

      const QuantizedRows& rows = segment_->quantized;
      batch_.checkpoint(count * leaf_->rows * rows.depth);
      const Entered entered(kernel);
      kernel.begin_streams();
      for (Size panel = 0; panel < leaf_panels(); ++panel) {
        const Size position = position_of(panel);
        for (Size done = 0; done < count;) {
          FilterRun run = rows.run(std::span(streamed_).subspan(done), position, 1);
          run.offsets = offsets_ + position;
          run.ahead = reinterpret_cast<std::uintptr_t>(rows.panel_at(position_of(panel + 1)));
          const StreamResult result = kernel.stream(run, hits_);
          hand_over(std::span(hits_, result.hits), &queries[done], position);
          batch_.counts.hits += result.hits;
          done += result.queries;
        }
      }
      batch_.counts.pairs += count * leaf_->rows;
      return count;
    }
    return 0;
  }

  void hand_over(std::span<const Hit> hits, const int* queries, int position) {
    const auto candidate = [&segment = *segment_, &margins = *margins_, all = &whole_.query(0),
                            position](int q, const Hit& hit) -> Candidate {
      return {segment, margins, all[q].terms, position + hit.row, hit.product};
    };
    if constexpr (TakesBounds<R>) {
      BoundedHit* __restrict next = bounded_;
      for (const Hit& hit : hits) {
        const int q = queries[hit.query];
        *next++ = {candidate(q, hit).bounds(), q, position + hit.row};
      }
      reducer_.take(std::span<const BoundedHit>(bounded_, hits.size()));
    } else {
      for (const Hit& hit : hits)
        reducer_.take(queries[hit.query], candidate(queries[hit.query], hit));
    }
  }

  // Calls take(hits, first, position) with hits that count from queries[first] and from that
  // position. Returns how many there were.
  template <class QueryOf, class Take>
  Size multiply(Operands& operands, std::span<const int> queries, const Run& run,
                const QueryOf& query_of, const Take take) {
    const QuantizedRows& rows = operands.rows();
    const Filter& kernel = rows.filter;
    const Size count = std::ssize(queries), tiles = ceil_div(count, kernel.mr);
    const Size bytes = run.panels * rows.panel_stride;
    // Queries are shared out evenly: a last tile of one or two would not hide the product's
    // latency.
    const Size fewest = count / tiles, taller = count % tiles;
    const auto first_of = [&](Size tile) {
      return std::min(tile * fewest + std::min(tile, taller), count);
    };
    // One tile streams its rows. Several share the prefetching of the next run.
    const bool streams = tiles == 1 && run.panels > 1;
    const Size lead = streams ? 4096 : rows.panel_at(run.next) - rows.panel_at(run.position);
    const Size share = bytes / tiles, step = ceil_div(kCacheLine, tiles);
    const float* const offsets = &operands == &whole_ ? offsets_ : rows.offsets.data();
    Size hits = 0;

    batch_.checkpoint(count * bytes);
    const Entered entered(kernel);
    for (Size tile = 0, from = 0, to; tile < tiles; ++tile, from = to) {
      to = first_of(tile + 1);
      // A batch's codes and a long run do not both stay in L2.
      if (bytes >= kernel.run_bytes / 4) {
        for (Size i = to; i < first_of(tile + 2); ++i) operands.prefetch(queries[i]);
      }

      FilterQuery tile_queries[kMaxFilterRows];
      for (Size done = 0; done < run.panels;) {
        for (Size i = from; i < to; ++i)
          tile_queries[i - from] = query_of(queries[i], reducer_.limit(queries[i]));
        const Size position = run.position + done * kernel.nr;
        FilterRun rest = rows.run(std::span(tile_queries, to - from), position, run.panels - done);
        rest.offsets = offsets + position;
        rest.ahead = reinterpret_cast<std::uintptr_t>(rows.panel_at(run.position)) + lead +
                     tile * share + done * rows.panel_stride / kCacheLine * step;
        rest.ahead_step = step;
        const FilterResult result = kernel.run(rest, hits_);
        take(std::span<const Hit>(hits_, result.hits), from, position);
        hits += result.hits;
        done += result.panels;
      }
    }
    return hits;
  }

  QueryBatch& batch_;
  R& reducer_;
  const Segment* segment_ = nullptr;
  std::optional<Margins> margins_;  // for the batch's costs, which may be squares
  const float* offsets_ = nullptr;
  const Screen* screen_ = nullptr;
  const Node* leaf_ = nullptr;
  const Node* next_leaf_ = nullptr;
  const Scaler* scaler_ = nullptr;  // the leaf's
  Size load_ = 0;
  Operands whole_;
  Operands images_;

  std::vector<FilterQuery> streamed_;
  std::vector<char> marks_;  // by panel and query
  std::vector<int> clusters_;
  std::vector<int> chosen_;
  int failures_ = 0;
  int resting_ = 0;  // leaves until the screen is tried again

  AlignedVector<float> z_;
  Hit hits_[kMaxHits];
  BoundedHit bounded_[TakesBounds<R> ? kMaxHits : 1];
};

}  // namespace halftile
