// Which of the callers' buffers the devices may touch. A pinned buffer is registered only when a path first
// needs it, so one that is only reduced into, or goes by shared memory, costs nothing.
#pragma once

#include <list>
#include <map>

#include "transport/rdma/ports.hpp"

namespace railwright::transport::rdma {

struct Range {
  uintptr_t begin, end;

  explicit Range(Bytes bytes) : begin(reinterpret_cast<uintptr_t>(bytes.data())), end(begin + bytes.size()) {}
  size_t size() const { return end - begin; }
  bool holds(Range part) const { return begin <= part.begin && part.end <= end; }
  bool overlaps(Range other) const { return begin < other.end && other.begin < end; }
  auto operator<=>(const Range&) const = default;
};

struct Registration {
  Range range;
  bool is_writable;
  std::vector<Owned<ibv_mr>> regions;  // by rail
};

class Registry {
 public:
  Registry(const std::vector<Port>& ports, RdmaCounters& counters) : ports_(ports), counters_(counters) {}

  void pin(Bytes buffer, bool lasting);
  void unpin(Bytes buffer);
  void forget(Bytes buffer);
  void forget_all();
  // Null unless the part lies in a pinned buffer that can be registered. It holds until that is unpinned.
  const Registration* find(Bytes part);
  // Empties the cache, to make room under the limit on locked memory. Returns whether it held anything.
  bool shed();

 private:
  using Shared = std::shared_ptr<Registration>;

  struct Pin {
    size_t users = 0;
    bool is_lasting = false, is_tried = false;
    Shared own;
    std::vector<Shared> used;  // also those of other calls' buffers, where they overlap this one
  };

  Shared obtain(Range range, bool is_lasting);
  Shared make(Range range, bool is_writable, int& error) const;
  void trim();

  const std::vector<Port>& ports_;
  RdmaCounters& counters_;
  std::map<Range, Pin> pins_;
  std::list<Shared> cache_;  // the latest used comes first
};

}  // namespace railwright::transport::rdma
