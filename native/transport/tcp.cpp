// Frames on a TCP connection, each padded to 8 bytes. The way back carries only acknowledgements: the count
// of frames so far, in 8 bytes. So they never queue behind data.
#include <sys/socket.h>
#include <sys/uio.h>

#include <cstring>
#include <vector>

#include "transport/path.hpp"

namespace railwright::transport {
namespace {

constexpr size_t kPadding = 8;
// Up to here a copy is cheaper than a system call, so small frames are written and read in batches.
constexpr size_t kSmallBytes = 8 * kKiB, kBatchBytes = 64 * kKiB;

size_t padding_of(const Header& header) { return round_up(header.length, kPadding) - header.length; }

size_t total(std::span<iovec> parts) {
  size_t bytes = 0;
  for (const iovec& part : parts) bytes += part.iov_len;
  return bytes;
}

// Each of these two returns how many bytes moved, which is none if the socket would block.
size_t write_some(Socket& socket, std::span<iovec> parts) {
  if (!socket.seen.writable) return 0;
  msghdr message{};
  message.msg_iov = parts.data();
  message.msg_iovlen = parts.size();
  const ssize_t written = sendmsg(socket.fd(), &message, MSG_NOSIGNAL);
  if (written >= 0) return size_t(written);
  if (errno == EAGAIN)
    socket.seen.writable = false;
  else if (errno != EINTR)
    throw Broken(std::strerror(errno));
  return 0;
}

size_t read_some(Socket& socket, std::span<iovec> parts) {
  if (!socket.seen.readable) return 0;
  const ssize_t got = readv(socket.fd(), parts.data(), int(parts.size()));
  if (got == 0) throw Broken("closed by the peer");
  if (got < 0 && errno != EAGAIN && errno != EINTR) throw Broken(std::strerror(errno));
  // A short read has emptied the socket, but the end of the stream gets no event of its own after that.
  if (got < 0 ? errno == EAGAIN : size_t(got) < total(parts) && !socket.seen.hung_up) {
    socket.seen.readable = false;
  }
  return got < 0 ? 0 : size_t(got);
}

class TcpOutlet final : public Outlet {
 public:
  TcpOutlet(Poller& poller, Descriptor socket, bool is_acknowledged)
      : socket_(poller, std::move(socket)), is_acknowledged_(is_acknowledged) {}

  std::optional<size_t> room() override {
    if (!borrowed_.empty() || batch_.size() >= kBatchBytes) return std::nullopt;
    return kMaxSegmentBytes;
  }

  void put(const Header& header, const std::byte* payload, const Window*) override {
    ++frames_;
    append(bytes_of(header));
    borrowed_ = {payload, header.length};
    borrowed_padding_ = padding_of(header);
    if (header.length <= kSmallBytes) let_go();
  }

  bool poll() override {
    const bool has_heard = read_acknowledgements();
    if (batch_.empty() && borrowed_.empty()) return has_heard;
    uint64_t zeros = 0;
    iovec parts[] = {{batch_.data(), batch_.size()},
                     {const_cast<std::byte*>(borrowed_.data()), borrowed_.size()},
                     {&zeros, borrowed_padding_}};
    size_t written = write_some(socket_, parts);
    if (written == 0) return has_heard;
    const auto take = [&](size_t most) {
      const size_t bytes = std::min(written, most);
      written -= bytes;
      return bytes;
    };
    batch_.erase(batch_.begin(), batch_.begin() + ptrdiff_t(take(batch_.size())));
    borrowed_ = borrowed_.subspan(take(borrowed_.size()));
    borrowed_padding_ -= written;
    if (borrowed_.empty()) let_go();
    if (!is_acknowledged_ && batch_.empty() && borrowed_.empty()) delivered = frames_;
    return true;
  }

  void let_go() override {
    append(std::exchange(borrowed_, {}));
    batch_.resize(batch_.size() + std::exchange(borrowed_padding_, 0));
  }

 private:
  void append(Bytes bytes) { batch_.insert(batch_.end(), bytes.begin(), bytes.end()); }

  // Also notices when the peer has closed.
  bool read_acknowledgements() {
    auto* bytes = reinterpret_cast<std::byte*>(counts_.data());
    iovec space{bytes + count_bytes_, sizeof counts_ - count_bytes_};
    count_bytes_ += read_some(socket_, {&space, 1});
    const size_t whole = count_bytes_ / sizeof(uint64_t);
    if (whole == 0) return false;
    const uint64_t count = counts_[whole - 1];
    if (!is_acknowledged_ || count < delivered || count > frames_) throw Malformed("a false acknowledgement");
    delivered = count;
    count_bytes_ %= sizeof(uint64_t);
    if (count_bytes_) counts_[0] = counts_[whole];
    return true;
  }

  Socket socket_;
  bool is_acknowledged_;
  uint64_t frames_ = 0;
  // What is still to be written: the batch, then a payload in the caller's memory, then its padding.
  std::vector<std::byte> batch_;
  Bytes borrowed_;
  size_t borrowed_padding_ = 0;
  std::array<uint64_t, 64> counts_;
  size_t count_bytes_ = 0;
};

class TcpInlet final : public Inlet {
 public:
  TcpInlet(Poller& poller, Descriptor socket, bool is_acknowledged)
      : socket_(poller, std::move(socket)), is_acknowledged_(is_acknowledged) {}

  // One read at a time, so that what it brings is passed on while it is in the cache.
  bool poll(Sink& sink) override {
    const bool has_read = socket_.seen.readable && (landed_ ? read_in_place(sink) : read_into_inbox());
    if (has_read && !landed_) parse(sink);
    if (is_acknowledged_) acknowledge();
    return has_read;
  }

 private:
  static constexpr size_t kInboxBytes = kMaxSegmentBytes + kBatchBytes;

  bool read_into_inbox() {
    // Not much beyond the frame at hand, since the next one's payload may have a better place to go.
    const size_t missing = header_ ? header_->length + padding_of(*header_) - filled_ : 0;
    iovec space{inbox_.data() + filled_,
                missing + (missing > kSmallBytes ? sizeof(Header) : 2 * kSmallBytes)};
    const size_t got = read_some(socket_, {&space, 1});
    filled_ += got;
    return got > 0;
  }

  bool read_in_place(Sink& sink) {
    std::byte* place = sink.landing(*header_);
    if (!place) {  // the rest is read as usual, and the sink will drop it
      filled_ = *std::exchange(landed_, std::nullopt);
      return true;
    }
    const size_t missing = header_->length - *landed_;
    iovec parts[] = {{place + *landed_, missing}, {inbox_.data(), sizeof(Header)}};
    const size_t got = read_some(socket_, parts);
    *landed_ += std::min(got, missing);
    if (got < missing) return got > 0;
    filled_ = got - missing;
    skipped_ = padding_of(*header_);
    landed_.reset();
    pass_on(sink, place);
    return true;
  }

  void parse(Sink& sink) {
    std::span rest(inbox_.data(), filled_);
    const auto skip = [&] {
      const size_t bytes = std::min(skipped_, rest.size());
      rest = rest.subspan(bytes);
      skipped_ -= bytes;
      if (bytes) rest = to_front(rest);  // payloads must stay aligned
    };
    for (skip(); !skipped_;) {
      if (!header_) {
        if (rest.size() < sizeof(Header)) break;
        std::memcpy(&header_.emplace(), rest.data(), sizeof(Header));
        rest = rest.subspan(sizeof(Header));
        if (!header_->is_well_formed() || (header_->flags & kPlaced)) throw Malformed("a bad header");
        if (std::byte* place = rest.size() < header_->length ? sink.landing(*header_) : nullptr) {
          std::memcpy(place, rest.data(), rest.size());
          landed_ = std::exchange(rest, {}).size();
          break;
        }
      }
      const size_t padded = header_->length + padding_of(*header_);
      if (rest.size() < padded) break;
      pass_on(sink, rest.data());
      rest = rest.subspan(padded);
    }
    filled_ = to_front(rest).size();
  }

  std::span<std::byte> to_front(std::span<std::byte> rest) {
    if (!rest.empty() && rest.data() != inbox_.data()) std::memmove(inbox_.data(), rest.data(), rest.size());
    return {inbox_.data(), rest.size()};
  }

  void pass_on(Sink& sink, const std::byte* payload) {
    ++frames_;
    sink.deliver(*std::exchange(header_, std::nullopt), payload);
  }

  void acknowledge() {
    if (unsaid_bytes_ == 0 && said_ != frames_) {
      said_ = frames_;
      unsaid_bytes_ = sizeof said_;
    }
    if (unsaid_bytes_ == 0) return;
    iovec rest{reinterpret_cast<std::byte*>(&said_ + 1) - unsaid_bytes_, unsaid_bytes_};
    try {
      unsaid_bytes_ -= write_some(socket_, {&rest, 1});
    } catch (const Broken&) {
      is_acknowledged_ = false;  // reading goes on until nothing is left
    }
  }

  Socket socket_;
  bool is_acknowledged_;
  Mapping inbox_{kInboxBytes};
  size_t filled_ = 0;
  std::optional<Header> header_;  // of the frame whose payload comes next
  std::optional<size_t> landed_;  // how much of that is in its final place, if it goes straight there
  size_t skipped_ = 0;            // padding that is still to come after such a payload
  uint64_t frames_ = 0, said_ = 0;
  size_t unsaid_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Outlet> tcp_outlet(Poller& poller, Descriptor socket, bool is_acknowledged) {
  return std::make_unique<TcpOutlet>(poller, std::move(socket), is_acknowledged);
}

std::unique_ptr<Inlet> tcp_inlet(Poller& poller, Descriptor socket, bool is_acknowledged) {
  return std::make_unique<TcpInlet>(poller, std::move(socket), is_acknowledged);
}

}  // namespace railwright::transport
