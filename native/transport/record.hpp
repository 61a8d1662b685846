// The flight record: the latest calls, and when each began and ended.
#pragma once

#include <vector>

#include "transport/wire.hpp"

namespace railwright::transport {

struct Entry {
  uint32_t channel = 0;
  int32_t peer = -1;  // of a send or a receive
  bool sends = false;
  uint64_t sequence = 0;
  Signature call = {};
  int64_t created_ns = 0, finished_ns = 0;  // since 1970; 0 if it has not finished
};

class Record {
 public:
  static constexpr uint64_t kKept = 2048;

  // Returns the entry's number. They count from 1.
  uint64_t add(Entry entry) {
    entry.created_ns = wall_ns();
    if (entries_.size() < kKept)
      entries_.push_back(entry);
    else
      entries_[count_ % kKept] = entry;
    return ++count_;
  }

  void finish(uint64_t number) {
    if (find(number)) entries_[(number - 1) % kKept].finished_ns = wall_ns();
  }

  const Entry* find(uint64_t number) const {
    return number > 0 && number <= count_ && count_ - number < kKept ? &entries_[(number - 1) % kKept]
                                                                     : nullptr;
  }

  uint64_t count() const { return count_; }
  const std::vector<Entry>& entries() const { return entries_; }  // in no order

 private:
  static int64_t wall_ns() {
    return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
  }

  std::vector<Entry> entries_;
  uint64_t count_ = 0;
};

}  // namespace railwright::transport
