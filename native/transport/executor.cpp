#include "transport/executor.hpp"

#include <algorithm>
#include <cstring>

namespace railwright::transport {
namespace {

// How far a sender may run ahead of what the receiver can use. Across a network it must cover a round trip.
constexpr uint64_t kAheadInHostBytes = 1 * kMiB, kAheadBytes = 16 * kMiB;
// Work between two looks at the paths.
constexpr uint64_t kSliceBytes = 256 * kKiB;

}  // namespace

Executor::Peer& Executor::peer(int32_t rank) {
  std::unique_ptr<Peer>& slot = peers_.at(size_t(rank));
  if (!slot) {
    LinkSettings settings = settings_.links;
    settings.has_several_paths = settings_.reach[rank] == Reach::kSeveralPaths;
    slot = std::make_unique<Peer>(rank, settings, static_cast<Link::Owner&>(*this));
    known_.push_back(slot.get());
    if (failure_) slot->link.tell({.kind = Kind::kAbort}, bytes_of(*failure_));
  }
  return *slot;
}

Header Executor::header_for(Kind kind, const Job& job, uint32_t index) {
  return {.kind = kind,
          .channel = job.channel,
          .message = job.plan->tasks[index].message,
          .sequence = job.sequence,
          .call = job.plan->call};
}

std::shared_ptr<Job> Executor::submit(std::shared_ptr<const Plan> plan, Buffer input, Buffer output,
                                      uint32_t channel) {
  if (channel && (plan->tasks.size() != 1 || plan->tasks[0].is_local())) {
    throw std::invalid_argument("only a send or a receive has a tag");
  }
  auto job = std::make_shared<Job>();
  if (failure_) {
    job->outcome = Outcome::kFailed;
    return job;
  }
  for (const auto& [rank, _] : plan->messages) peer(rank);
  if (const uint64_t bytes = plan->region_bytes[kScratch]) {
    if (!scratch_ || scratch_->size() < bytes) {
      scratch_.reset(new Mapping(std::max(bytes, 64 * kKiB)), [pins = pins_](Mapping* old) {
        if (pins) pins->forget({old->data(), old->size()});
        delete old;
      });
    }
    job->scratch = scratch_;
  }
  job->buffers = {input, output, {job->scratch ? job->scratch->data() : nullptr, true}};
  job->channel = channel;
  job->tasks.resize(job->unfinished = plan->tasks.size());
  if (channel == 0) {
    job->sequence = job->entry = collectives_.add({.sequence = collectives_.count() + 1, .call = plan->call});
  } else {
    const Task& task = plan->tasks[0];
    job->sequence = ++peer(task.peer).sequences[{channel, !task.receives()}];
    job->entry = messages_.add({channel, task.peer, !task.receives(), job->sequence, plan->call});
  }
  job->plan = std::move(plan);
  now_ = Clock::now();
  if (channel == 0 && runs_collective_)
    queued_.push_back(job);
  else
    start(job);
  return job;
}

void Executor::start(std::shared_ptr<Job> shared) {
  Job& job = *shared;
  active_.emplace(key_of(job), std::move(shared));
  runs_collective_ |= job.channel == 0;
  job.last_moved = now_;
  if (pins_) {
    for (const Region region : {kInput, kOutput, kScratch})
      pins_->pin(job.region(region), job.buffers[region].is_lasting);
    job.is_pinned = true;
  }
  if (job.tasks.empty()) finished_.push_back(&job);
  for (uint32_t index = 0; index < job.tasks.size(); ++index) advance({&job, index}, false);
  take_early_frames(job);
}

void Executor::end(Job& job, Outcome outcome) {
  if (job.is_pinned) {
    for (const Region region : {kInput, kOutput, kScratch}) pins_->unpin(job.region(region));
  }
  if (outcome == Outcome::kDone) (job.channel ? messages_ : collectives_).finish(job.entry);
  job.tasks.clear();
  job.scratch.reset();
  job.outcome = outcome;
  has_ended_job = true;
}

void Executor::guarded(Peer& other, const auto& work) {
  try {
    work();
  } catch (const Malformed&) {
    other.link.hang_up();
    fail(blaming(Cause::kMalformed, other.link.peer));
  } catch (const Failure& failure) {
    fail(failure);
  } catch (const std::bad_alloc&) {
    abort();
  }
}

bool Executor::pump(Time now) {
  now_ = now;
  bool has_moved = false;
  settle();
  for (Peer* other : known_) {
    guarded(*other, [&] {
      // Sending comes first, since the peer may be waiting for it.
      has_moved |= feed(*other);
      has_moved |= other->link.flush(now);
      settle();
      has_moved |= other->link.receive(now);
      settle();
    });
  }
  has_moved |= compute();
  has_moved |= reap();
  if (now >= next_watch_) watch();
  return has_moved;
}

void Executor::flush(Time now) {
  for (Peer* other : known_) guarded(*other, [&] { other->link.flush(now); });
}

// Jobs end here alone, when no queue names them any more.
bool Executor::reap() {
  const bool has_any = !finished_.empty();
  for (settle(); !finished_.empty(); settle()) {
    const auto kept = active_.extract(key_of(*finished_.back()));
    finished_.pop_back();
    end(*kept.mapped(), Outcome::kDone);
    if (kept.mapped()->channel != 0) continue;
    runs_collective_ = false;
    if (queued_.empty()) continue;
    auto next = std::move(queued_.front());
    queued_.pop_front();
    start(std::move(next));
  }
  return has_any;
}

void Executor::report_break(Link& link, int lane) {
  breaks.push_back({link.peer, lane});
  has_news = true;
}

void Executor::settle() {
  while (!stirred_.empty()) {
    const Ticket ticket = stirred_.back();
    stirred_.pop_back();
    advance(ticket, true);
  }
}

// What has just been computed is hot: it goes on first, while it is in the cache.
void Executor::advance(Ticket ticket, bool is_hot) {
  Job& job = *ticket.job;
  const Task& task = job.plan->tasks[ticket.task];
  Progress& progress = job.tasks[ticket.task];
  if (progress.is_finished || progress.is_queued || progress.is_issued) return;
  const std::optional<uint64_t> ready = job.ready_bytes(ticket.task);
  if (task.receives()) {
    std::erase_if(progress.held, [&](const Held& held) {
      if (!ready || held.header.offset + held.header.length > *ready) return false;
      apply(ticket, held.header, held.payload.get());
      return true;
    });
    return grant(ticket);
  }
  if (!ready) return;
  progress.is_queued = true;
  std::deque<Ticket>& queue = task.is_local() ? local_ : peers_[task.peer]->sendable;
  if (is_hot)
    queue.push_front(ticket);
  else
    queue.push_back(ticket);
}

void Executor::grant(Ticket ticket) {
  Job& job = *ticket.job;
  const Task& task = job.plan->tasks[ticket.task];
  Progress& progress = job.tasks[ticket.task];
  if (progress.is_finished || (task.bytes <= kEagerBytes && !progress.is_asked)) return;

  const bool is_in_host = settings_.reach[task.peer] == Reach::kSharedMemory;
  const uint64_t ready = job.ready_bytes(ticket.task).value_or(0);
  const uint64_t ahead = is_in_host ? kAheadInHostBytes : kAheadBytes;
  const uint64_t credit = std::min(task.bytes, ready + ahead);
  // A grant of 0 bytes must differ from none, so the stored figure is one more than the credit.
  bool is_news = progress.granted_bytes == 0 || credit >= progress.granted_bytes + ahead / 4 ||
                 (credit == task.bytes && credit >= progress.granted_bytes);

  if (task.action == Action::kReceive && ready > 0 && (is_in_host || pins_)) {
    if (!progress.window) {
      const auto window = is_in_host ? Window{} : pins_->window({job.at(task.target, 0), task.bytes});
      if (window) progress.window = std::make_unique<Window>(*window);
    }
    if (progress.window) is_news |= std::exchange(progress.window->ready_bytes, ready) < ready;
  }
  if (!is_news) return;
  progress.granted_bytes = credit + 1;
  Header header = header_for(Kind::kGrant, job, ticket.task);
  header.offset = credit;
  peers_[task.peer]->link.tell(header, progress.window ? bytes_of(*progress.window) : Bytes{});
}

void Executor::apply(Ticket ticket, const Header& header, const std::byte* payload) {
  Job& job = *ticket.job;
  const Task& task = job.plan->tasks[ticket.task];
  std::byte* target = job.at(task.target, header.offset);
  if (task.action == Action::kReceiveReduce) {
    job.plan->kernels.reduce(target, job.at(task.operand, header.offset), payload, header.length);
  } else if (payload && payload != target && header.length) {
    std::memcpy(target, payload, header.length);
  }
  if (header.flags & kEager) {
    Peer& sender = *peers_[task.peer];
    sender.freed_bytes += cost_of(header);
    if (sender.freed_bytes >= kAllowanceBytes / 4) {
      sender.owed_bytes -= sender.freed_bytes;
      sender.link.tell({.kind = Kind::kRefund, .offset = std::exchange(sender.freed_bytes, 0)});
    }
  }
  complete(ticket, header.offset, header.length);
}

void Executor::release(Ticket ticket, const Header& header) {
  complete(ticket, header.offset, header.length);
}

void Executor::complete(Ticket ticket, uint64_t offset, uint64_t bytes) {
  Job& job = *ticket.job;
  const Task& task = job.plan->tasks[ticket.task];
  Progress& progress = job.tasks[ticket.task];
  job.last_moved = now_;
  if (offset != progress.done_bytes) return progress.done_ahead.push_back({offset, offset + bytes});
  progress.done_bytes += bytes;
  for (auto& ahead = progress.done_ahead; !ahead.empty();) {
    const auto next = std::ranges::find(ahead, progress.done_bytes, &std::pair<uint64_t, uint64_t>::first);
    if (next == ahead.end()) break;
    progress.done_bytes = next->second;
    ahead.erase(next);
  }
  for (const uint32_t follower : task.followers) stirred_.push_back({&job, follower});
  if (progress.done_bytes == task.bytes && !std::exchange(progress.is_finished, true) &&
      --job.unfinished == 0) {
    finished_.push_back(&job);
  }
}

// A few messages are enough to tell whether a slow path has time for one more segment.
uint64_t Executor::waiting_bytes(const Peer& peer) {
  uint64_t bytes = 0;
  for (size_t i = 0; i < std::min<size_t>(peer.sendable.size(), 8); ++i) {
    const auto [job, index] = peer.sendable[i];
    bytes += job->plan->tasks[index].bytes - job->tasks[index].issued_bytes;
  }
  return bytes;
}

bool Executor::feed(Peer& peer) {
  bool has_sent = false;
  for (uint64_t bytes = 0; !peer.sendable.empty() && bytes < kSliceBytes;) {
    const std::optional<size_t> room = peer.link.room(waiting_bytes(peer));
    if (!room) break;
    const Ticket ticket = peer.sendable.front();
    Progress& progress = ticket.job->tasks[ticket.task];
    const uint64_t before = progress.issued_bytes;
    const bool could_send = send_segment(peer, ticket, *room);
    has_sent |= could_send;
    bytes += progress.issued_bytes - before;
    if (could_send && !progress.is_issued) continue;
    progress.is_queued = false;
    peer.sendable.pop_front();
  }
  return has_sent;
}

bool Executor::send_segment(Peer& peer, Ticket ticket, size_t most_bytes) {
  Job& job = *ticket.job;
  const Task& task = job.plan->tasks[ticket.task];
  Progress& progress = job.tasks[ticket.task];
  const bool is_granted = progress.granted_bytes > 0;
  uint64_t end = std::min(*job.ready_bytes(ticket.task), progress.issued_bytes + most_bytes);
  if (is_granted) end = std::min(end, progress.granted_bytes - 1);
  if (task.bytes > 0 && end <= progress.issued_bytes) return false;

  Header header = header_for(Kind::kData, job, ticket.task);
  header.offset = progress.issued_bytes;
  header.length = uint32_t(end - header.offset);
  if (!is_granted) {
    if (task.bytes > kEagerBytes) return false;
    if (cost_of(header) > peer.allowance_bytes) {
      ask(ticket);
      return false;
    }
    peer.allowance_bytes -= cost_of(header);
    header.flags |= kEager;
  }
  progress.issued_bytes = end;
  progress.is_issued = end == task.bytes;
  if (progress.is_issued) header.flags |= kLast;
  const bool can_place = progress.window && end <= progress.window->ready_bytes;
  peer.link.send(header, job.at(task.source, header.offset), ticket,
                 can_place ? progress.window.get() : nullptr);
  return true;
}

void Executor::ask(Ticket ticket) {
  if (std::exchange(ticket.job->tasks[ticket.task].is_asked, true)) return;
  const Task& task = ticket.job->plan->tasks[ticket.task];
  Header header = header_for(Kind::kAsk, *ticket.job, ticket.task);
  header.offset = task.bytes;
  peers_[task.peer]->link.tell(header);
}

bool Executor::compute() {
  uint64_t budget = kSliceBytes;
  const bool has_work = !local_.empty();
  while (!local_.empty() && budget >= kGrainBytes) {
    const Ticket ticket = local_.front();
    Job& job = *ticket.job;
    const Task& task = job.plan->tasks[ticket.task];
    Progress& progress = job.tasks[ticket.task];
    const uint64_t ready = *job.ready_bytes(ticket.task), offset = progress.done_bytes;
    const uint64_t bytes = std::min(ready - offset, budget / kGrainBytes * kGrainBytes);
    std::byte *target = job.at(task.target, offset), *source = job.at(task.source, offset);
    if (task.action == Action::kReduce) {
      job.plan->kernels.reduce(target, job.at(task.operand, offset), source, bytes);
    } else if (task.action == Action::kDivide) {
      job.plan->kernels.divide(target, source, int32_t(peers_.size()), bytes);
    } else if (target != source && bytes) {
      std::memcpy(target, source, bytes);
    }
    budget -= bytes;
    if (offset + bytes == ready) {
      progress.is_queued = false;
      local_.pop_front();
    }
    complete(ticket, offset, bytes);
    settle();
  }
  return has_work;
}

void Executor::fail(const Failure& failure) {
  if (failure_) return;
  failure_ = failure;
  has_news = true;
  for (Peer* other : known_) {
    other->sendable.clear();
    other->link.let_go();
    other->link.tell({.kind = Kind::kAbort}, bytes_of(failure));
  }
  // Before any job has its outcome, on which its caller may free the buffers.
  if (pins_) pins_->forget_all();
  for (auto& [_, job] : active_) end(*job, Outcome::kFailed);
  for (auto& job : queued_) end(*job, Outcome::kFailed);
  active_.clear();
  queued_.clear();
  early_.clear();
  stirred_.clear();
  local_.clear();
  finished_.clear();
  scratch_.reset();
}

void Executor::abort() { fail(blaming(Cause::kAborted, settings_.rank, 0, collectives_.count())); }

std::vector<Entry> Executor::record() const {
  std::vector<Entry> all = collectives_.entries();
  all.insert(all.end(), messages_.entries().begin(), messages_.entries().end());
  std::ranges::sort(all, {}, [](const Entry& entry) { return std::pair(entry.created_ns, entry.sequence); });
  return all;
}

}  // namespace railwright::transport
