// The Python face of the transport; _transport.pyi gives the types. Buffers cross as addresses.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include "transport/engine.hpp"
#include "transport/rdma.hpp"

namespace nb = nanobind;
using namespace railwright::transport;

namespace {

using Rows = nb::ndarray<const int64_t, nb::ndim<2>, nb::c_contig, nb::device::cpu>;

// Python ends a daemon thread that wants the interpreter back too late, by an unwinding that would abort the
// process from here. Such a thread sleeps until the process has gone, as it does from Python 3.14 on.
void take_interpreter(PyThreadState* state) noexcept {
  try {
    PyEval_RestoreThread(state);
  } catch (...) {
    for (;;) pause();
  }
}

class WithoutInterpreter {
 public:
  ~WithoutInterpreter() { take_interpreter(state_); }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

using Released = nb::call_guard<WithoutInterpreter>;

// Python holds these, and not the records themselves, so that freeing one never needs the interpreter.
struct SharedPlan {
  std::shared_ptr<const Plan> plan;
};
struct SharedJob {
  std::shared_ptr<Job> job;
};
struct SharedRdma {
  std::shared_ptr<Rdma> rdma;
};

struct OwnedEngine {
  OwnedEngine(int32_t rank, std::vector<Reach> reach, double timeout_s, double patience_s,
              size_t most_in_flight_bytes, bool is_crowded, const SharedRdma* ports)
      : rdma(ports ? ports->rdma : nullptr),
        engine(new Engine({rank,
                           std::move(reach),
                           Seconds(timeout_s),
                           {false, most_in_flight_bytes, Seconds(patience_s)},
                           is_crowded},
                          rdma)) {}
  // A forked child has the engine's memory, but not its thread.
  ~OwnedEngine() {
    if (getpid() == owner) delete engine;
  }

  std::shared_ptr<Rdma> rdma;
  Engine* engine;
  pid_t owner = getpid();
};

std::byte* at(uintptr_t address) { return reinterpret_cast<std::byte*>(address); }

// Bit 0 of `lasting` is for the input, and bit 1 for the output.
std::shared_ptr<Job> submit(OwnedEngine& self, const SharedPlan& plan, uintptr_t input, uintptr_t output,
                            uint32_t channel, int lasting, bool will_wait) {
  return self.engine->submit(plan.plan, {at(input), bool(lasting & 1)}, {at(output), bool(lasting & 2)},
                             channel, will_wait);
}

// It takes the interpreter back ten times a second, to honour Ctrl-C.
constexpr Seconds kSlice{0.1};

Outcome wait(Engine& engine, const Job& job, Seconds most) {
  for (;; most -= kSlice) {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    const WithoutInterpreter released;
    const Outcome outcome = engine.wait(job, std::min(most, kSlice));
    if (outcome != Outcome::kPending || most <= kSlice) return outcome;
  }
}

bool run(OwnedEngine& self, const SharedPlan& plan, uintptr_t input, uintptr_t output, uint32_t channel,
         int lasting) {
  std::shared_ptr<Job> job;
  {
    const WithoutInterpreter released;
    job = submit(self, plan, input, output, channel, lasting, true);
    self.engine->wait(*job, kSlice);
  }
  try {
    if (job->outcome == Outcome::kPending) wait(*self.engine, *job, Seconds::max());
  } catch (...) {
    self.engine->abort();  // the caller is about to free the buffers
    throw;
  }
  return job->outcome == Outcome::kDone;
}

uintptr_t address_of(nb::handle array) {
  Py_buffer view;
  if (PyObject_GetBuffer(array.ptr(), &view, PyBUF_SIMPLE) != 0) throw nb::python_error();
  const auto address = reinterpret_cast<uintptr_t>(view.buf);
  PyBuffer_Release(&view);
  return address;
}

void bind_records(nb::module_& m) {
  nb::class_<Signature>(m, "Signature")
      .def(nb::init<uint64_t, uint32_t, uint8_t, uint8_t, uint8_t, uint8_t>())
      .def_ro("count", &Signature::count)
      .def_ro("root", &Signature::root)
      .def_ro("collective", &Signature::collective)
      .def_ro("type", &Signature::type)
      .def_ro("reduction", &Signature::reduction)
      .def_ro("algorithm", &Signature::algorithm);
  nb::class_<Failure>(m, "Failure")
      .def_prop_ro("cause", [](const Failure& failure) { return int(failure.cause); })
      .def_ro("witness", &Failure::witness)
      .def_ro("channel", &Failure::channel)
      .def_ro("sequence", &Failure::sequence)
      .def_ro("count", &Failure::count)
      .def_ro("ranks", &Failure::ranks)
      .def_ro("ours", &Failure::ours)
      .def_ro("theirs", &Failure::theirs);
  nb::class_<Entry>(m, "Entry")
      .def_ro("channel", &Entry::channel)
      .def_ro("peer", &Entry::peer)
      .def_ro("sends", &Entry::sends)
      .def_ro("sequence", &Entry::sequence)
      .def_ro("call", &Entry::call)
      .def_ro("created_ns", &Entry::created_ns)
      .def_ro("finished_ns", &Entry::finished_ns);
  nb::class_<LaneCounters>(m, "LaneCounters")
      .def_ro("sent_bytes", &LaneCounters::sent_bytes)
      .def_ro("received_bytes", &LaneCounters::received_bytes)
      .def_ro("segments", &LaneCounters::segments)
      .def_ro("resent_segments", &LaneCounters::resent_segments)
      .def_ro("breaks", &LaneCounters::breaks)
      .def_ro("busy_s", &LaneCounters::busy_s)
      .def_ro("is_up", &LaneCounters::is_up);
  nb::class_<LaneReport>(m, "LaneReport")
      .def_ro("peer", &LaneReport::peer)
      .def_ro("lane", &LaneReport::lane)
      .def_ro("counters", &LaneReport::counters);
  nb::class_<Break>(m, "Break").def_ro("peer", &Break::peer).def_ro("lane", &Break::lane);
  nb::class_<RdmaPort>(m, "RdmaPort")
      .def_ro("device", &RdmaPort::device)
      .def_ro("port", &RdmaPort::port)
      .def_ro("gid_index", &RdmaPort::gid_index);
}

// Each of these takes over the descriptors.
void attach_tcp(OwnedEngine& self, int32_t peer, int lane, bool sends, int fd, bool is_acknowledged,
                bool is_standby) {
  Descriptor socket(fd);
  if (sends) {
    self.engine->attach_outlet(peer, lane, is_standby, [&](Poller& poller) {
      return tcp_outlet(poller, std::move(socket), is_acknowledged);
    });
  } else {
    self.engine->attach_inlet(
        peer, lane, [&](Poller& poller) { return tcp_inlet(poller, std::move(socket), is_acknowledged); });
  }
}

void attach_shm(OwnedEngine& self, int32_t peer, int lane, bool sends, int fd, int memory_fd, int pid) {
  Descriptor socket(fd), memory(memory_fd);
  if (sends) {
    self.engine->attach_outlet(peer, lane, false, [&](Poller& poller) {
      return shm_outlet(poller, std::move(socket), std::move(memory));
    });
  } else {
    self.engine->attach_inlet(peer, lane, [&](Poller& poller) {
      return shm_inlet(poller, std::move(socket), std::move(memory), pid);
    });
  }
}

void attach_rdma(OwnedEngine& self, int32_t peer, int lane, bool sends, int fd, size_t rail) {
  Descriptor socket(fd);
  if (!self.rdma) throw std::invalid_argument("the engine has no RDMA ports");
  if (sends) {
    self.engine->attach_outlet(peer, lane, false, [&](Poller& poller) {
      return self.rdma->outlet(poller, std::move(socket), rail);
    });
  } else {
    self.engine->attach_inlet(
        peer, lane, [&](Poller& poller) { return self.rdma->inlet(poller, std::move(socket), rail); });
  }
}

void bind_engine(nb::module_& m) {
  nb::enum_<Reach>(m, "Reach")
      .value("SHARED_MEMORY", Reach::kSharedMemory)
      .value("ONE_PATH", Reach::kOnePath)
      .value("SEVERAL_PATHS", Reach::kSeveralPaths);
  nb::class_<SharedJob>(m, "Job")
      .def_prop_ro("is_over", [](const SharedJob& self) { return self.job->outcome != Outcome::kPending; })
      .def_prop_ro("has_failed", [](const SharedJob& self) { return self.job->outcome == Outcome::kFailed; });
  nb::class_<OwnedEngine>(m, "Engine")
      .def(nb::init<int32_t, std::vector<Reach>, double, double, size_t, bool, const SharedRdma*>(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("attach_tcp", &attach_tcp, Released())
      .def("attach_shm", &attach_shm, Released())
      .def("attach_rdma", &attach_rdma, Released())
      .def(
          "lose", [](OwnedEngine& self, int32_t peer) { self.engine->lose(peer); }, Released())
      .def("run", &run)
      .def(
          "start",
          [](OwnedEngine& self, const SharedPlan& plan, uintptr_t input, uintptr_t output, uint32_t channel,
             int lasting) { return SharedJob{submit(self, plan, input, output, channel, lasting, false)}; },
          Released())
      .def("wait", [](OwnedEngine& self, const SharedJob& job,
                      double most_s) { wait(*self.engine, *job.job, Seconds(most_s)); })
      .def(
          "abort", [](OwnedEngine& self) { self.engine->abort(); }, Released())
      .def(
          "close", [](OwnedEngine& self) { self.engine->close(); }, Released())
      .def(
          "forget",
          [](OwnedEngine& self, uintptr_t address, size_t bytes) {
            // A forked child frees arrays too, and the engine's lock may have been held at the fork.
            if (getpid() == self.owner) self.engine->forget({at(address), bytes});
          },
          Released())
      .def("news_fd", [](OwnedEngine& self) { return self.engine->news_fd(); })
      .def(
          "take_breaks", [](OwnedEngine& self) { return self.engine->take_breaks(); }, Released())
      .def(
          "failure", [](OwnedEngine& self) { return self.engine->failure(); }, Released())
      .def(
          "record", [](OwnedEngine& self) { return self.engine->record(); }, Released())
      .def(
          "lanes", [](OwnedEngine& self) { return self.engine->lanes(); }, Released());
}

}  // namespace

NB_MODULE(_transport, m) {
  nb::set_leak_warnings(false);  // a group may well be open when the program ends
  m.attr("WIRE_VERSION") = kWireVersion;
  m.attr("SHARED_BYTES") = kSharedBytes;
  m.def("address_of", &address_of);
  bind_records(m);
  nb::class_<SharedPlan>(m, "Plan").def("__init__", [](SharedPlan* self, Rows tasks, Rows order,
                                                       Signature call, int type, int reduction, bool widest) {
    const Kernels kernels = kernels_for(Type(type), Reduction(reduction), widest);
    new (self) SharedPlan{std::make_shared<Plan>(std::span(tasks.data(), tasks.size()),
                                                 std::span(order.data(), order.size()), call, kernels)};
  });
  nb::class_<SharedRdma>(m, "Rdma")
      .def("__init__",
           [](SharedRdma* self, std::vector<std::string> devices, int gid_index, int traffic_class) {
             new (self) SharedRdma{open_rdma({std::move(devices), gid_index, traffic_class})};
           })
      .def("ports", [](const SharedRdma& self) { return self.rdma->ports(); });
  bind_engine(m);
}
