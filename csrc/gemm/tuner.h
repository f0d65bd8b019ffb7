// Picks the fastest of some candidates by timing real calls, so tuning costs no extra work. It
// knows candidates and timings, and nothing of kernels.
//
// Each round times every candidate that is still close. The best of many noisy timings flatters its
// candidate, so that one must then beat the default, which is candidate 0, in fresh pairs of calls.
#pragma once

#include <algorithm>
#include <atomic>
#include <mutex>
#include <numeric>
#include <vector>

namespace halftile {

class Tuner {
 public:
  // The first call is not counted: it pays for page faults and for generating code.
  explicit Tuner(int candidates)
      : queue_{0}, close_(candidates), times_(candidates), settled_(candidates == 1) {
    std::iota(close_.begin(), close_.end(), 0);
  }

  int next() const { return next_; }
  bool settled() const { return settled_; }

  // Any thread may report. Returns true once, when `next` has become the winner.
  bool report(int candidate, double seconds) {
    // Never wait: a timing can be spared, and a forked child may find the lock held for good.
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock || settled_ || candidate != next_) return false;
    if (round_ > 0) times_[candidate].push_back(seconds);
    if (++done_ == queue_.size()) plan_round();
    next_ = queue_[done_];
    return settled_ = round_ == kOver;
  }

 private:
  static constexpr int kRounds = 4, kDuel = kRounds + 1, kOver = kDuel + 1, kPairs = 7;
  static constexpr double kDropBehind = 1.25, kMustGain = 1.02;

  static double median(std::vector<double> values) {
    std::ranges::sort(values);
    return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
  }

  void plan_round() {
    done_ = 0;
    if (round_ == kDuel) {
      const int best = queue_[1];
      std::vector<double> gains(kPairs);
      std::transform(times_[0].end() - kPairs, times_[0].end(), times_[best].end() - kPairs,
                     gains.begin(), std::divides());
      return end_with(median(gains) >= kMustGain ? best : 0);
    }
    if (round_++ > 0) {
      const auto least = [&](int candidate) { return std::ranges::min(times_[candidate]); };
      const double limit = kDropBehind * least(std::ranges::min(close_, {}, least));
      std::erase_if(close_, [&](int candidate) { return least(candidate) > limit; });
    }
    queue_ = close_;
    if (round_ <= kRounds && close_.size() > 1) return;
    std::erase(close_, 0);
    if (close_.empty()) return end_with(0);
    const int best = std::ranges::min(close_, {}, [&](int each) { return median(times_[each]); });
    round_ = kDuel;
    queue_.clear();
    for (int pair = 0; pair < kPairs; ++pair) queue_.insert(queue_.end(), {0, best});
  }

  void end_with(int winner) {
    round_ = kOver;
    queue_ = {winner};
  }

  std::mutex mutex_;
  std::vector<int> queue_, close_;
  std::vector<std::vector<double>> times_;
  std::size_t done_ = 0;
  int round_ = 0;
  std::atomic<int> next_ = 0;
  std::atomic<bool> settled_;
};

}  // namespace halftile
