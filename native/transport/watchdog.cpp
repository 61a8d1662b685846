// Who holds a job up. A rank that has waited a while probes the peers that it waits for. Each answers with
// the ranks that it suspects itself, so the true culprit is named even by ranks that never talk to it.
#include "transport/executor.hpp"

namespace railwright::transport {
namespace {

constexpr std::chrono::milliseconds kWatchInterval{2};
// Ranks that wait for each other would pass a suspicion round for ever.
constexpr uint32_t kMostHops = 64;

}  // namespace

Seconds Executor::probe_interval() const { return std::min(Seconds(0.1), settings_.timeout / 16); }

void Executor::watch() {
  next_watch_ = now_ + kWatchInterval;
  // If this process was itself stopped, the silence of its peers says nothing about them.
  const bool was_stopped = now_ - std::exchange(last_watch_, now_) > settings_.timeout / 2;
  if (was_stopped) {
    for (auto& [_, job] : active_) job->last_moved = now_;
    return;
  }
  for (Peer* other : known_) {
    other->link.give_up_stalled_paths(now_);
    if (!other->link.is_gone(now_)) continue;
    for (const auto& [_, job] : active_) {
      const int32_t rank = other->link.peer;
      if (other->link.may_still_deliver() ? job->needs(rank, true) : job->waits_for(rank)) {
        return fail(blaming(Cause::kDead, rank, job->channel, job->sequence));
      }
    }
  }
  for (const auto& [_, job] : active_) {
    if (now_ - job->last_moved > settings_.timeout) return fail(suspect(*job));
    if (now_ - job->last_moved > probe_interval()) probe(*job);
  }
}

void Executor::probe(Job& job) {
  for (const auto& [rank, directions] : job.plan->messages) {
    Peer& other = *peers_[rank];
    if (other.probed_at || now_ - other.answered_at < probe_interval() || !job.waits_for(rank)) continue;
    other.probed_at = now_;
    Header header{
        .kind = Kind::kProbe, .channel = job.channel, .sequence = job.sequence, .call = job.plan->call};
    other.link.tell(header);
    // A receiver that expects a small message would never grant a large one.
    for (const uint32_t index : directions[true]) {
      if (job.plan->tasks[index].bytes > kEagerBytes && !job.tasks[index].granted_bytes) ask({&job, index});
    }
  }
}

void Executor::answer(Peer& asker, const Header& probe) {
  // Ranks in different calls may each wait to receive, so that only a probe shows it.
  if (const Entry* ours = probe.channel ? nullptr : collectives_.find(probe.sequence)) {
    require_same_call(asker.link.peer, probe, ours->call);
  }
  Failure suspicion;
  for (const auto& [_, job] : active_) {
    if (suspicion.cause == Cause::kNone) suspicion = suspect(*job);
  }
  ++suspicion.hops;
  asker.link.tell({.kind = Kind::kStatus, .sequence = collectives_.count()}, bytes_of(suspicion));
}

Failure Executor::suspect(const Job& job) const {
  const Failure blank{
      .witness = settings_.rank, .channel = job.channel, .sequence = job.sequence, .ours = job.plan->call};
  Failure silent = blank, absent = blank, stalled = blank;
  silent.cause = Cause::kSilent;
  absent.cause = Cause::kAbsent;
  stalled.cause = Cause::kStalled;
  const Failure* hearsay = nullptr;
  for (const Peer* other : known_) {
    const int32_t rank = other->link.peer;
    if (!job.waits_for(rank)) continue;
    const Failure& theirs = other->suspicion;
    const Time quiet_since = std::max(other->probed_at.value_or(now_), other->link.last_heard());
    const bool is_current = other->answered_at > job.last_moved;
    if (now_ - quiet_since > 4 * probe_interval()) {
      silent.blame(rank);
    } else if (is_current && theirs.cause == Cause::kNone && (job.channel || other->begun < job.sequence)) {
      absent.blame(rank);
    } else if (is_current && (theirs.cause == Cause::kSilent || theirs.cause == Cause::kAbsent) &&
               theirs.hops < kMostHops && theirs.ranks[0] != settings_.rank) {
      if (!hearsay || theirs.hops < hearsay->hops) hearsay = &theirs;
    } else {
      stalled.blame(rank);
    }
  }
  return silent.count ? silent : absent.count ? absent : hearsay ? *hearsay : stalled;
}

}  // namespace railwright::transport
