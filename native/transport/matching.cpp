// From a frame to the task that it is for. Nothing that a peer says is used before it is checked.
// A mismatch is thrown as a Failure.
#include <cstring>

#include "transport/executor.hpp"

namespace railwright::transport {
namespace {

// Grants and requests for calls that this rank has yet to make. A peer has one for each call of its own.
constexpr size_t kMostEarlyFrames = 1 << 20;

Held hold(int32_t rank, const Header& header, const std::byte* payload) {
  Held held{rank, header, std::make_unique_for_overwrite<std::byte[]>(header.length)};
  if (header.length) std::memcpy(held.payload.get(), payload, header.length);
  return held;
}

template <typename T>
T read(const Header& header, const std::byte* payload) {
  if (header.length != sizeof(T)) throw Malformed("a payload of the wrong length");
  T record;
  std::memcpy(&record, payload, sizeof record);
  return record;
}

Failure read_failure(const Header& header, const std::byte* payload) {
  const auto failure = read<Failure>(header, payload);
  if (failure.cause > Cause::kAborted) throw Malformed("an unknown cause");
  return failure;
}

}  // namespace

Executor::Key Executor::key_of(const Job& job) {
  if (job.channel == 0) return {0, 0, false, job.sequence};
  const Task& task = job.plan->tasks[0];
  return {job.channel, task.peer, !task.receives(), job.sequence};
}

Executor::Key Executor::key_of(int32_t peer, const Header& header) {
  if (header.channel == 0) return {0, 0, false, header.sequence};
  return {header.channel, peer, header.kind == Kind::kGrant, header.sequence};
}

Failure Executor::blaming(Cause cause, int32_t rank, uint32_t channel, uint64_t sequence) const {
  Failure failure{.cause = cause, .witness = settings_.rank, .channel = channel, .sequence = sequence};
  failure.blame(rank);
  return failure;
}

void Executor::require_same_call(int32_t rank, const Header& header, const Signature& ours) const {
  if (header.call == ours) return;
  Failure failure = blaming(Cause::kMismatch, rank, header.channel, header.sequence);
  failure.ours = ours;
  failure.theirs = header.call;
  throw failure;
}

std::byte* Executor::landing(Link& link, const Header& header) {
  const auto found = header.kind == Kind::kData ? active_.find(key_of(link.peer, header)) : active_.end();
  if (found == active_.end()) return nullptr;
  const Job& job = *found->second;
  const auto index = job.plan->find(link.peer, false, header.message);
  if (!index || header.call != job.plan->call) return nullptr;
  const Task& task = job.plan->tasks[*index];
  const uint64_t ready = job.ready_bytes(*index).value_or(0);
  const bool fits = header.offset >= job.tasks[*index].done_bytes && header.offset < ready &&
                    header.length <= ready - header.offset;
  return task.action == Action::kReceive && fits ? job.at(task.target, header.offset) : nullptr;
}

void Executor::deliver(Link& link, const Header& header, const std::byte* payload) {
  if (failure_) return;
  Peer& sender = *peers_[link.peer];
  if ((header.flags & kPlaced) && header.kind != Kind::kData) throw Malformed("only data is placed");
  switch (header.kind) {
    case Kind::kData:
      if ((header.flags & kEager) && (sender.owed_bytes += cost_of(header)) > kAllowanceBytes) {
        throw Malformed("more than the allowance");
      }
      return match(link.peer, header, payload);
    case Kind::kGrant:
    case Kind::kAsk:
      if (header.length > sizeof(Window)) throw Malformed("a payload of the wrong length");
      return match(link.peer, header, payload);
    case Kind::kRefund:
      if (header.offset > kAllowanceBytes - sender.allowance_bytes) throw Malformed("a false refund");
      sender.allowance_bytes += header.offset;
      return;
    case Kind::kProbe:
      return answer(sender, header);
    case Kind::kStatus:
      sender.probed_at.reset();
      sender.answered_at = now_;
      sender.begun = header.sequence;
      sender.suspicion = read_failure(header, payload);
      return;
    case Kind::kGoodbye:
      return;
    case Kind::kAbort:
      throw read_failure(header, payload);
  }
}

bool Executor::has_begun(const Key& key) {
  if (key.channel == 0) return key.sequence <= collectives_.count() - queued_.size();
  const auto& sequences = peers_[key.peer]->sequences;
  const auto found = sequences.find({key.channel, key.sends});
  return found != sequences.end() && key.sequence <= found->second;
}

void Executor::match(int32_t rank, const Header& header, const std::byte* payload) {
  const Key key = key_of(rank, header);
  if (const auto found = active_.find(key); found != active_.end())
    return take(*found->second, rank, header, payload);
  if (has_begun(key)) {
    // A grant may come late, but data never does if the calls were the same.
    if (const Entry* past = key.channel ? nullptr : collectives_.find(key.sequence)) {
      require_same_call(rank, header, past->call);
    }
    if (header.kind == Kind::kData) throw blaming(Cause::kLength, rank, key.channel, key.sequence);
    return;
  }
  const bool is_unpaid = header.kind == Kind::kData && (header.flags & (kEager | kPlaced)) != kEager;
  if (is_unpaid || early_.size() >= kMostEarlyFrames) throw Malformed("data without credit");
  early_.emplace(key, hold(rank, header, payload));
}

void Executor::take_early_frames(Job& job) {
  const Key key = key_of(job);
  for (auto found = early_.lower_bound(key); found != early_.end() && found->first == key;) {
    const Held held = std::move(found->second);
    found = early_.erase(found);
    try {
      take(job, held.peer, held.header, held.payload.get());
    } catch (const Malformed&) {
      return fail(blaming(Cause::kMalformed, held.peer));
    } catch (const Failure& failure) {
      return fail(failure);
    }
  }
}

void Executor::take(Job& job, int32_t rank, const Header& header, const std::byte* payload) {
  require_same_call(rank, header, job.plan->call);
  const auto index = job.plan->find(rank, header.kind == Kind::kGrant, header.message);
  if (!index) throw blaming(Cause::kLength, rank, job.channel, job.sequence);
  Progress& progress = job.tasks[*index];
  if (header.kind == Kind::kData) return take_data({&job, *index}, rank, header, payload);
  const uint64_t bytes = job.plan->tasks[*index].bytes;
  const bool is_partial =
      header.kind == Kind::kGrant && header.offset < bytes && header.offset % kGrainBytes == 0;
  if (header.offset != bytes && !is_partial) throw blaming(Cause::kLength, rank, job.channel, job.sequence);
  if (header.kind == Kind::kAsk) {
    progress.is_asked = true;
    return grant({&job, *index});
  }
  progress.granted_bytes = std::max(progress.granted_bytes, header.offset + 1);
  if (header.length) {
    const auto window = read<Window>(header, payload);
    if (!progress.window) progress.window = std::make_unique<Window>(window);
    progress.window->ready_bytes = std::max(progress.window->ready_bytes, window.ready_bytes);
  }
  advance({&job, *index}, false);
}

void Executor::take_data(Ticket ticket, int32_t rank, const Header& header, const std::byte* payload) {
  Job& job = *ticket.job;
  const Task& task = job.plan->tasks[ticket.task];
  Progress& progress = job.tasks[ticket.task];
  const uint64_t end = header.offset + header.length;
  if (header.offset > task.bytes || end > task.bytes || bool(header.flags & kLast) != (end == task.bytes)) {
    throw blaming(Cause::kLength, rank, job.channel, job.sequence);
  }
  progress.issued_bytes += header.length;
  const bool is_paid = (header.flags & kEager) || end < progress.granted_bytes;
  const bool is_aligned = header.offset % kGrainBytes == 0 && (end == task.bytes || end % kGrainBytes == 0);
  const bool is_new =
      !progress.is_finished && progress.issued_bytes <= task.bytes && (header.length || !task.bytes);
  const bool may_be_placed = progress.window && end <= progress.window->ready_bytes;
  if (!is_paid || !is_aligned || !is_new || ((header.flags & kPlaced) && !may_be_placed)) {
    throw Malformed("a segment that was not granted");
  }
  progress.has_arrived = progress.issued_bytes == task.bytes;
  const auto ready = job.ready_bytes(ticket.task);
  if (ready && end <= *ready)
    apply(ticket, header, payload);
  else
    progress.held.push_back(hold(rank, header, payload));
}

}  // namespace railwright::transport
