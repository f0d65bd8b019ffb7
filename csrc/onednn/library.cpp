#include "onednn/library.h"

#include <oneapi/dnnl/dnnl_debug.h>
#include <pthread.h>

namespace halftile {
namespace {

constinit std::mutex mutex;

[[maybe_unused]] const int fork_handlers =
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });

}  // namespace

std::mutex& generation_mutex() { return mutex; }

void reporting_failure(const std::function<void()>& body) {
  try {
    body();
  } catch (const dnnl::error& error) {
    // What follows the first sentence is advice on oneDNN's own logging.
    const std::string_view text = error.what();
    throw BackendError("oneDNN " + std::string(text.substr(0, text.find(". "))) + " (" +
                       dnnl_status2str(error.status) + ")");
  } catch (const std::bad_alloc&) {
    throw BackendError("out of memory");
  }
}

Size onednn_cache_size() {
  const std::lock_guard lock(mutex);
  return cached_entries;
}

std::string onednn_version() {
  const dnnl_version_t& version = *dnnl_version();
  return std::to_string(version.major) + "." + std::to_string(version.minor) + "." +
         std::to_string(version.patch);
}

}  // namespace halftile
