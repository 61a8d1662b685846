#if __has_include(<infiniband/verbs.h>)
#include "transport/rdma/registry.hpp"

#include <algorithm>

namespace railwright::transport::rdma {
namespace {

// Below this a copy is cheaper than two system calls.
constexpr size_t kLeastPinnedBytes = 128 * kKiB;
constexpr size_t kMostCached = 256, kMostCachedBytes = 8192 * kMiB;

}  // namespace

void Registry::pin(Bytes buffer, bool lasting) {
  if (buffer.size() < kLeastPinnedBytes || !verbs().survives_fork) return;
  Pin& pin = pins_[Range(buffer)];
  if (pin.users++ == 0) pin.is_lasting = lasting;
}

void Registry::unpin(Bytes buffer) {
  const auto found = pins_.find(Range(buffer));
  if (found != pins_.end() && --found->second.users == 0) pins_.erase(found);
}

void Registry::forget(Bytes buffer) {
  cache_.remove_if([&](const Shared& each) { return each->range.overlaps(Range(buffer)); });
  counters_.cached = cache_.size();
}

void Registry::forget_all() {
  pins_.clear();
  shed();
}

bool Registry::shed() {
  counters_.cached = 0;
  return !std::exchange(cache_, {}).empty();
}

const Registration* Registry::find(Bytes bytes) {
  const Range part(bytes);
  Shared found;
  // Any of the calls that share these bytes may be the one that asks, so each keeps the registration alive.
  for (auto& [range, pin] : pins_) {
    if (range.begin > part.begin) break;
    if (!range.holds(part)) continue;
    if (!found && !std::exchange(pin.is_tried, true)) pin.own = obtain(range, pin.is_lasting);
    if (!found) found = pin.own;
    if (!found) return nullptr;
    if (std::ranges::find(pin.used, found) == pin.used.end()) pin.used.push_back(found);
  }
  return found.get();
}

Registry::Shared Registry::obtain(Range range, bool is_lasting) {
  const auto cached = std::ranges::find_if(cache_, [&](auto& each) { return each->range.holds(range); });
  if (is_lasting && cached != cache_.end()) {
    cache_.splice(cache_.begin(), cache_, cached);
    ++counters_.hits;
    return cache_.front();
  }
  int error = 0;
  Shared made = make(range, true, error);
  if (!made && error == ENOMEM && shed()) made = make(range, true, error);
  if (!made && error != ENOMEM) made = make(range, false, error);
  ++(made ? counters_.registrations : counters_.refusals);
  if (made && is_lasting) {
    cache_.remove_if([&](const Shared& each) { return range.holds(each->range); });
    cache_.push_front(made);
    trim();
  }
  return made;
}

Registry::Shared Registry::make(Range range, bool is_writable, int& error) const {
  auto made = std::make_shared<Registration>(Registration{range, is_writable, {}});
  for (const Port& port : ports_) {
    ibv_mr* region = verbs().reg_mr(port.domain.get(), reinterpret_cast<void*>(range.begin), range.size(),
                                    is_writable ? kWritable : 0);
    if (!region) {
      error = errno;
      return nullptr;
    }
    made->regions.push_back(own(region, verbs().dereg_mr, "register memory"));
  }
  return made;
}

void Registry::trim() {
  size_t bytes = 0;
  for (const Shared& each : cache_) bytes += each->range.size();
  for (; cache_.size() > kMostCached || bytes > kMostCachedBytes; cache_.pop_back()) {
    bytes -= cache_.back()->range.size();
  }
  counters_.cached = cache_.size();
}

}  // namespace railwright::transport::rdma
#endif
