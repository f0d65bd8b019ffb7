#include "gemm/plan.h"

#include <pthread.h>

#include <bit>
#include <chrono>
#include <limits>
#include <map>
#include <sstream>

#include "gemm/backends.h"
#include "gemm/policy.h"
#include "gemm/split_range.h"
#include "gemm/tuner.h"
#include "gemm/tuning_file.h"

namespace halftile {
namespace {

constexpr std::size_t kMostPlans = 1024;

// In multiply-adds. Smaller products are over before a timer can tell two configs apart.
constexpr double kLeastTunedWork = 1 << 24;

Size power_of_two(Size count) { return std::bit_ceil(static_cast<std::size_t>(count)); }

// The same, but for the sizes at which one tile of rows, or four, get configs of their own.
Size row_class(Size rows) {
  return rows <= 6 ? rows : rows > 16 && rows <= 24 ? 24 : power_of_two(rows);
}

// Products that share a plan. Those that differ only a little in M, as a model's prompts do, are
// tuned as one.
struct Key {
  Size m, n, k;  // M counts the rows of the whole batch, as `row_class` rounds them
  Size members;  // with a right operand of their own, rounded up to a power of two
  Dtype a, b;
  Form form;
  int operands, terms, threads;
  int given_terms;  // of BF16, if the caller has chosen the tile unit; else zero
  bool small, suits_brgemm, restart_sums;
  Settings settings;

  auto operator<=>(const Key&) const = default;

  static Key of(const Problem& p, const Settings& settings, int threads) {
    const Matrix& w = p.b[0].plain;
    const bool shared =
        std::ranges::all_of(p.batch, [](const BatchAxis& x) { return x.b_stride == 0; });
    const Size rows = shared || p.members() == 0 ? p.m() * p.members() : p.m();
    const Form form = p.is_packed()                                      ? Form::packed
                      : std::abs(w.col_stride) <= std::abs(w.row_stride) ? Form::along_k
                                                                         : Form::along_n;
    // With packed weights M plays no part in the policy, so that a row's bits do not depend on it.
    const Size weighed = form == Form::packed ? p.n() : p.is_stack ? p.m() : rows;
    return {.m = row_class(rows),
            .n = p.n(),
            .k = p.k(),
            .members = shared ? 1 : power_of_two(p.members()),
            .a = p.a.dtype,
            .b = p.weight_dtype(),
            .form = form,
            .operands = p.operands,
            .terms = p.terms(),
            .threads = threads,
            .given_terms = p.is_for_tiles() ? p.bf16_terms : 0,
            // Distances come in blocks, and their caller has weighed the whole.
            .small = !p.restart_sums && std::min({weighed, p.n(), p.k()}) < kLeastRoundedSize,
            .suits_brgemm = rows >= kBrgemmUnit,
            .restart_sums = p.restart_sums,
            .settings = settings};
  }
};

struct Plan {
  Choice choice;
  std::vector<GemmConfig> configs;  // the default first
  std::optional<Tuner> tuner;       // if there are several
  TuningFile file;
  std::string name;  // in that file
};

// Each back end has bits of its own, so only the setting chooses another than the native one, and
// never a timing. A named one that may not serve says why in `choice`.
Backend backend_for(const Key& key, Choice& choice) {
  const Backend named = key.settings.backend;
  if (key.restart_sums || key.given_terms || named == Backend::native ||
      named == Backend::automatic)
    return Backend::native;
  const Size m = key.suits_brgemm ? key.m : std::min(key.m, kBrgemmUnit - 1);
  std::string why = choice.bf16_terms > 1 ? "it does not split float32 into BF16 terms"
                                          : why_declined(named, *choice.kernel, key.a, m, key.n,
                                                         key.k, key.settings.max_isa);
  if (why.empty()) why = why_unsupported(named, *choice.kernel);
  if (why.empty()) return named;
  choice.reason = name_of(named) + (" declines: " + why) + "; " + choice.reason;
  return Backend::native;
}

// With a few rows of bytes, vectors keep up with memory and start sooner than tiles. Integer sums
// are exact, so the bits are the same.
void prefer_vectors(const Key& key, Choice& choice) {
  const Multiplier& tiles = *choice.kernel;
  if (tiles.b != Dtype::int8 || !loads_tiles(tiles) || key.m * key.terms > 4) return;
  const Multiplier* vectors = newest_kernel(tiles.a, tiles.b, tiles.level - 1);
  if (Layout::of(*vectors) == Layout::of(tiles) && vectors->a_levels == tiles.a_levels &&
      vectors->b_zero == tiles.b_zero)
    choice.kernel = vectors;
}

std::string name_in_file(const Key& key, const Plan& plan) {
  std::ostringstream name;
  name << name_of(key.settings.backend) << ' ' << plan.choice.name(key.b);
  for (const Size number : std::initializer_list<Size>{
           key.m, key.n, key.k, key.members, static_cast<int>(key.a), static_cast<int>(key.b),
           static_cast<int>(key.form), key.operands, key.terms, key.threads}) {
    name << ' ' << number;
  }
  return name.str();
}

Choice choice_for(const Key& key) {
  if (key.given_terms == 0) return choose_kernel(key.a, key.b, key.small, key.settings);
  return {splitting_kernel(key.settings.max_isa),
          key.given_terms == 1
              ? "BF16 operands, on BF16 instructions"
              : "float32 is split into " + std::to_string(key.given_terms) + " BF16 terms",
          key.given_terms};
}

std::shared_ptr<Plan> make_plan(const Key& key, const TuningFile& file) {
  const auto plan = std::make_shared<Plan>();
  plan->choice = choice_for(key);
  prefer_vectors(key, plan->choice);
  const Tuning tuning = key.restart_sums ? Tuning::off : key.settings.tuning;
  const double work = tuning == Tuning::off ? 0 : 1.0 * key.members * key.m * key.n * key.k;

  std::vector<GemmConfig>& configs = plan->configs;
  const Backend backend = backend_for(key, plan->choice);
  configs = likely_configs(backend, *plan->choice.kernel, key.form, key.m * key.terms, key.n, key.k,
                           plan->choice.bf16_terms);
  if (key.restart_sums) {
    const GemmConfig usual = configs[0];
    configs = {{.mc = std::max<Size>(usual.mc, 128),
                .nc = 256,
                .kc = kRestartDepth,
                .distance = usual.distance,
                .turn = usual.turn}};
  }
  if (work < kLeastTunedWork || configs.size() == 1) {
    configs.resize(1);
    return plan;
  }

  plan->file = file;
  plan->name = name_in_file(key, *plan);
  std::vector<GemmConfig> all = configs;
  std::ranges::copy(configs_around(configs[0], key.m * key.terms, key.k), std::back_inserter(all));
  if (tuning == Tuning::wide) configs = all;
  if (tuning == Tuning::on) {
    // Anything but a config that might have won is damage, and could break a promise.
    const auto saved = std::ranges::find(all, file.load(plan->name), &GemmConfig::name);
    if (saved != all.end()) configs = {*saved};
  }
  if (configs.size() > 1) plan->tuner.emplace(configs.size());
  return plan;
}

class PlanCache {
 public:
  // Never destroyed, since threads may outlive exit. The lock is held across a fork.
  static PlanCache& shared() {
    static PlanCache& cache = []() -> PlanCache& {
      const auto unlock = [] { shared().mutex.unlock(); };
      pthread_atfork([] { shared().mutex.lock(); }, unlock, unlock);
      return *new PlanCache;
    }();
    return cache;
  }

  std::shared_ptr<Plan> get(const Key& key) {
    std::unique_lock lock(mutex);
    if (const auto found = plans.find(key); found != plans.end()) return found->second;
    const TuningFile current = file;
    lock.unlock();
    auto plan = make_plan(key, current);
    lock.lock();
    if (plans.size() >= kMostPlans) plans.clear();
    return plans.emplace(key, std::move(plan)).first->second;
  }

  std::mutex mutex;
  std::map<Key, std::shared_ptr<Plan>> plans;
  TuningFile file;
};

// Gives each packed operand the layout that will be read, which may have to be made first.
void lay_out(Problem& p, const Multiplier& kernel, Backend backend, Executor& executor) {
  for (Weights& b : std::span(p.b, p.operands)) {
    if (!b.packed) continue;
    const bool reordered =
        backend == Backend::onednn && !primitive_reads(b.packed->panels(), kernel);
    b.reordered = reordered ? &b.packed->reordered(kernel, executor) : nullptr;
    b.panels = reordered ? nullptr : &b.packed->panels(kernel, executor);
  }
}

void describe(Record& record, const Problem& p, const Choice& choice) {
  record.kernel = choice.name(p.weight_dtype());
  record.reason = choice.reason;
  if (const Backend backend = record.config.backend; backend != Backend::native) {
    record.kernel = (choice.kernel->b == Dtype::bfloat16 ? "bfloat16_" : "float32_") +
                    std::string(name_of(backend));
    const bool bf16 = p.a.dtype == Dtype::bfloat16 && p.b[0].plain.dtype == Dtype::bfloat16;
    record.reason = "the backend setting chose " +
                    (name_of(backend) + ("; " + (bf16 ? "BF16 operands" : choice.reason)));
  }
  bool compressed = false;
  for (const Weights& b : std::span(p.b, p.operands)) {
    record.weight_bytes += b.panels ? b.panels->bytes() : 0;
    compressed |= b.panels && b.panels->format() == Format::bfloat12;
  }
  if (compressed) record.reason += "; the weights are compressed";
}

// Runs one config, or else what must take its place. Returns the seconds, or infinity if it failed.
double run(Problem& p, const Settings& settings, const Choice& choice, const GemmConfig& config,
           bool timed, Executor& executor, Record* record) {
  const auto fall_back = [&](const Multiplier* kernel, const std::string& reason) {
    const Form form = p.is_packed() ? Form::packed : Form::along_k;
    const GemmConfig native =
        likely_configs(Backend::native, *kernel, form, p.m(), p.n(), p.k())[0];
    run(p, settings, {kernel, reason}, native, false, executor, record);
    return std::numeric_limits<double>::infinity();
  };
  if (record)
    *record = {.kernel = {}, .config = config, .reason = {}, .zones = {}, .on_trial = timed};
  Stopwatch stopwatch(record || timed);
  bool started = false;
  stopwatch.lap();
  try {
    try {
      // Float32 weights that are to be split stay in the layout of the float32 kernel.
      const bool splits = choice.bf16_terms > 1 && p.weight_dtype() == Dtype::float32;
      lay_out(p,
              splits ? *newest_kernel(Dtype::float32, Dtype::float32, settings.max_isa)
                     : *choice.kernel,
              config.backend, executor);
    } catch (const std::bad_alloc&) {
      if (config.backend == Backend::onednn)
        throw BackendError("no memory for the reordered weights");
      const Dtype own = p.weight_dtype();
      if (choice.kernel->b == own || choice.bf16_terms > 1) throw;
      return fall_back(newest_kernel(Dtype::float32, own, settings.max_isa),
                       name_of(settings.precision) +
                           std::string(" runs as strict: no memory for the rounded weights"));
    }
    stopwatch.lap(&Zones::pack);
    started = true;
    p.bf16_terms = choice.bf16_terms;
    run_on_backend(p, *choice.kernel, config, executor, record ? &record->zones : nullptr);
  } catch (const BackendError& error) {
    if (started && p.residual.data == p.out) throw;  // part of it may have been added to already
    return fall_back(choice.kernel, name_of(config.backend) +
                                        (" failed: " + (error.what() + ("; " + choice.reason))));
  }
  stopwatch.lap(&Zones::multiply);
  if (record) {
    record->zones.pack += stopwatch.zones().pack;
    describe(*record, p, choice);
  }
  return stopwatch.zones().multiply;
}

void run_plan(Plan& plan, Problem& problem, const Settings& settings, Executor& executor,
              Record* record) {
  std::optional<Tuner>& tuner = plan.tuner;
  const bool on_trial = tuner && !tuner->settled();
  const int index = tuner ? tuner->next() : 0;
  const double seconds =
      run(problem, settings, plan.choice, plan.configs[index], on_trial, executor, record);
  if (on_trial && tuner->report(index, seconds / (problem.members() * problem.m()))) {
    plan.file.save(plan.name, plan.configs[tuner->next()].name());
  }
}

// For the precisions that split float32, which leave some rows to `strict`.
void run_within_range(Plan& plan, Problem& problem, const Settings& settings, Executor& executor,
                      Record* record) {
  Settings strict = settings;
  strict.precision = Precision::strict;
  strict.backend = Backend::native;
  if (record) describe(*record = {}, problem, plan.choice);
  bool was_split = false;
  const Size outside = multiply_within_range(
      problem, *plan.choice.kernel, executor,
      [&] { run_plan(plan, problem, settings, executor, record), was_split = true; },
      [&](const Problem& rows) { multiply(rows, strict, executor, was_split ? nullptr : record); });
  if (!record || outside == 0) return;
  const std::string why = "values are too small, too large or NaN";
  if (was_split) {
    record->reason += "; " + std::to_string(outside) + " of the rows ran as strict: " + why;
  } else {
    record->reason = name_of(settings.precision) + (" runs as strict: " + why);
  }
}

}  // namespace

void multiply(Problem problem, const Settings& settings, Executor& executor, Record* record) {
  const auto plan = PlanCache::shared().get(Key::of(problem, settings, executor.threads()));
  const bool checks = plan->choice.bf16_terms > 1 && !problem.is_for_tiles();
  (checks ? run_within_range : run_plan)(*plan, problem, settings, executor, record);
}

void set_tuning_file(const std::string& path) {
  const std::lock_guard lock(PlanCache::shared().mutex);
  PlanCache::shared().file = {path};
}

void clear_plan_cache() {
  const std::lock_guard lock(PlanCache::shared().mutex);
  PlanCache::shared().plans.clear();
}

Size plan_cache_size() {
  const std::lock_guard lock(PlanCache::shared().mutex);
  return std::ssize(PlanCache::shared().plans);
}

}  // namespace halftile
