#include "transport/link.hpp"

#include <algorithm>

namespace railwright::transport {
namespace {

constexpr size_t kLeastSegmentBytes = 32 * kKiB;
// A sender need not wait to hear of a segment this small: a copy is kept in case it is lost.
constexpr size_t kCopiedBytes = 16 * kKiB;
// Every path may queue about this long, so all finish a message at about the same time.
constexpr Seconds kQueueTime{0.002};
// On top of that, which makes the cap grow until the path is full.
constexpr size_t kHeadroomBytes = 128 * kKiB;
// For a peer's last frames, or for word from others of why it left.
constexpr Seconds kGrace{0.25};

}  // namespace

void Link::attach(int lane, std::unique_ptr<Outlet> outlet, bool is_standby) {
  ways_.push_back(std::make_unique<Way>(Way{lane, std::move(outlet), is_standby, &counters_[lane]}));
  counters_[lane].is_up = ways_.back()->outlet->is_open();
}

void Link::attach(int lane, std::unique_ptr<Inlet> inlet) {
  // The peer has given up the lane's last path, which this end may never be told.
  for (Door& door : doors_) door.is_replaced |= door.lane == lane;
  doors_.push_back({lane, std::move(inlet), &counters_[lane]});
  has_had_inlet_ = true;
}

size_t Link::cap_bytes(const Way& way) const {
  if (way.bytes_per_s == 0) return std::min(kHeadroomBytes, settings_.most_in_flight_bytes);
  const double bytes = way.bytes_per_s * (2 * way.least_delay + kQueueTime).count() + kHeadroomBytes;
  return size_t(std::min(bytes, double(settings_.most_in_flight_bytes)));
}

size_t Link::segment_bytes(const Way& way) const { return std::max(kLeastSegmentBytes, cap_bytes(way) / 4); }

bool Link::may_use(const Way& way) const {
  const auto is_spare = [](const auto& each) { return each->is_standby || !each->outlet->is_open(); };
  return !way.is_standby || std::ranges::all_of(ways_, is_spare);
}

// A path whose next segment would end after this would hold the message up. One path at least ends sooner.
double Link::latest_end_s(uint64_t waiting_bytes) const {
  double bytes = double(waiting_bytes), bytes_per_s = 0, soonest_s = Seconds::max().count();
  for (const auto& way : ways_) {
    if (way->bytes_per_s == 0 || !may_use(*way)) continue;
    bytes += double(way->flying_bytes);
    bytes_per_s += way->bytes_per_s;
    soonest_s = std::min(soonest_s, way->end_s(kLeastSegmentBytes));
  }
  return bytes_per_s > 0 ? std::max(bytes / bytes_per_s, soonest_s) : 0;
}

Link::Way* Link::least_loaded(size_t length, const auto& is_fit) {
  Way* best = nullptr;
  double least = 0;
  for (const auto& way : ways_) {
    const double load = settings_.has_several_paths ? double(way->flying_bytes) / double(cap_bytes(*way)) : 0;
    if ((best && load >= least) || !may_use(*way) || !is_fit(*way, load)) continue;
    if (const auto room = way->outlet->room(); room && *room >= length) {
      best = way.get();
      least = load;
    }
  }
  return best;
}

std::optional<size_t> Link::room(uint64_t waiting_bytes) {
  if (!backlog_.empty()) return std::nullopt;
  const double latest_s = settings_.has_several_paths ? latest_end_s(waiting_bytes) : 0;
  chosen_ = least_loaded(kGrainBytes, [&](const Way& way, double load) {
    return load < 1 && way.end_s(kLeastSegmentBytes) <= latest_s;
  });
  if (!chosen_) return std::nullopt;
  size_t bytes = *chosen_->outlet->room();
  if (settings_.has_several_paths) bytes = std::min(bytes, segment_bytes(*chosen_));
  return bytes / kGrainBytes * kGrainBytes;
}

void Link::send(Header header, const std::byte* payload, Ticket ticket, const Window* window) {
  header.number = next_number_++;
  if (!settings_.has_several_paths || header.length > kCopiedBytes) {
    return put(*chosen_, {header, payload, ticket, {}}, window);
  }
  std::vector copy(payload, payload + header.length);
  put(*chosen_, {header, copy.data(), {}, std::move(copy)}, nullptr);
  owner_.release(ticket, header);
}

void Link::tell(Header header, Bytes payload) {
  if (lost_at_ && ways_.empty()) return;
  header.number = next_number_++;
  header.length = uint32_t(payload.size());
  std::vector copy(payload.begin(), payload.end());
  backlog_.push_back({header, copy.data(), {}, std::move(copy)});
  send_backlog();
}

void Link::put(Way& way, Frame frame, const Window* window) {
  if (way.flying.empty()) way.last_moved = now_;
  way.flying_bytes += frame.header.length;
  frame.sent_at = now_;
  frame.has_window = window != nullptr;
  frame.bytes_ahead = way.flying_bytes;
  if (frame.header.kind == Kind::kData) {
    way.counters->sent_bytes += frame.header.length;
    ++way.counters->segments;
  }
  way.outlet->put(frame.header, frame.payload, window);
  way.flying.push_back(std::move(frame));
}

bool Link::send_backlog() {
  const size_t before = backlog_.size();
  while (!backlog_.empty()) {
    const Header& header = backlog_.front().header;
    Way* way = least_loaded(header.length,
                            [&](const Way&, double load) { return header.kind != Kind::kData || load < 1; });
    if (!way) break;
    put(*way, std::move(backlog_.front()), nullptr);
    backlog_.pop_front();
  }
  return backlog_.size() != before;
}

void Link::retire(Way& way) {
  if (way.retired == way.outlet->delivered) return;
  if (way.flying_bytes >= kLeastSegmentBytes) way.counters->busy_s += Seconds(now_ - way.last_moved).count();
  way.last_moved = now_;
  // If no other path delivered soon after one had stalled, it was the peer that stood still.
  for (const auto& [counters, stalled_at] : std::exchange(doubts_, {})) {
    if (now_ - stalled_at < settings_.patience / 4) ++counters->breaks;
  }
  for (; way.retired < way.outlet->delivered; ++way.retired) {
    const Frame& frame = way.flying.front();
    const Seconds delay = now_ - frame.sent_at;
    if (settings_.has_several_paths && delay.count() > 0) {
      way.least_delay = std::min(way.least_delay, delay);
      // By Little's law. Small frames would measure the latency and not the rate.
      const double bytes_per_s = double(frame.bytes_ahead) / delay.count();
      if (frame.header.length >= kLeastSegmentBytes) {
        way.bytes_per_s += (bytes_per_s - way.bytes_per_s) / (way.bytes_per_s > 0 ? 8 : 1);
      }
    }
    way.flying_bytes -= frame.header.length;
    if (frame.ticket.job) owner_.release(frame.ticket, frame.header);
    way.flying.pop_front();
  }
}

void Link::give_up(size_t index, bool is_sure) {
  const std::unique_ptr<Way> way = std::move(ways_[index]);
  ways_.erase(ways_.begin() + ptrdiff_t(index));
  retire(*way);
  way->outlet.reset();
  if (has_left_) return lose(now_);
  way->counters->is_up = false;

  // Without acknowledgements nobody knows what has arrived, so the link cannot be mended.
  if (!settings_.has_several_paths) return lose(now_);
  if (is_sure)
    ++way->counters->breaks;
  else
    doubts_.push_back({way->counters, now_});

  for (; !way->flying.empty(); way->flying.pop_back()) {
    Frame& frame = way->flying.back();
    if (frame.header.kind == Kind::kData) ++way->counters->resent_segments;
    if (frame.has_window) {
      frame.header.flags |= kFenced;
      frame.header.lost_lane = uint8_t(way->lane);
    }
    backlog_.push_front(std::move(frame));
  }
  owner_.report_break(*this, way->lane);
}

bool Link::flush(Time now) {
  now_ = now;
  bool has_moved = send_backlog();
  for (size_t i = ways_.size(); i-- > 0;) {
    try {
      has_moved |= ways_[i]->outlet->poll();
      ways_[i]->counters->is_up = ways_[i]->outlet->is_open();
      retire(*ways_[i]);
    } catch (const Broken&) {
      give_up(i, true);
      has_moved = true;
    }
  }
  return has_moved;
}

void Link::give_up_stalled_paths(Time now) {
  // The last path is kept, and its time starts anew when another comes: a peer that wakes from a pause may
  // answer a new connection before it acknowledges anything on the old one.
  if (ways_.size() < 2) last_alone_ = now;
  for (size_t i = ways_.size(); i-- > 0 && ways_.size() > 1;) {
    const Time since = std::max(ways_[i]->last_moved, last_alone_);
    if (!ways_[i]->flying.empty() && now - since > settings_.patience) give_up(i, false);
  }
}

bool Link::receive(Time now) {
  now_ = now;
  bool has_moved = false;
  for (size_t i = doors_.size(); i-- > 0;) {
    reading_ = &doors_[i];
    try {
      if (doors_[i].inlet->poll(*this)) {
        has_moved = true;
        last_heard_ = now;
        continue;
      }
      if (!doors_[i].is_replaced) continue;
    } catch (const Broken&) {
      if (!settings_.has_several_paths) lose(now);
    }
    doors_.erase(doors_.begin() + ptrdiff_t(i));
  }
  return has_moved;
}

std::byte* Link::landing(const Header& header) {
  return has_seen(header.number) ? nullptr : owner_.landing(*this, header);
}

void Link::deliver(const Header& header, const std::byte* payload) {
  if (has_seen(header.number)) return;
  if (header.number == next_expected_) {
    while (seen_ahead_.erase(++next_expected_)) {
    }
  } else {
    seen_ahead_.insert(header.number);
  }
  if (header.kind == Kind::kData) reading_->counters->received_bytes += header.length;
  if (header.flags & kFenced) {
    for (const Door& door : doors_) {
      if (door.lane == header.lost_lane && &door != reading_) door.inlet->fence();
    }
  }
  has_left_ |= header.kind == Kind::kGoodbye;
  owner_.deliver(*this, header, payload);
}

void Link::let_go() {
  backlog_.clear();
  for (const auto& way : ways_) {
    way->outlet->let_go();
    for (Frame& frame : way->flying) {
      if (!frame.ticket.job) continue;
      // If the path breaks, this goes out again as a frame that means nothing.
      way->flying_bytes -= frame.header.length;
      frame = {{.kind = Kind::kRefund, .number = frame.header.number}, nullptr, {}, {}};
    }
  }
}

void Link::say_goodbye() {
  if (settings_.has_several_paths && !ways_.empty()) tell({.kind = Kind::kGoodbye});
}

void Link::hang_up() {
  ways_.clear();
  doors_.clear();
  backlog_.clear();
  lose(now_);
}

void Link::arm() {
  for (const auto& way : ways_) way->outlet->arm();
  for (const auto& door : doors_) door.inlet->arm();
}

void Link::disarm() {
  for (const auto& way : ways_) way->outlet->disarm();
  for (const auto& door : doors_) door.inlet->disarm();
}

bool Link::is_gone(Time now) const {
  if (!lost_at_) return false;
  return (has_had_inlet_ && doors_.empty()) || now - std::max(*lost_at_, last_heard_) > kGrace;
}

bool Link::is_drained() const {
  const auto is_idle = [](const auto& way) { return way->flying.empty(); };
  return lost_at_ || (backlog_.empty() && std::ranges::all_of(ways_, is_idle));
}

}  // namespace railwright::transport
