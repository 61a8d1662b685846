from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Batch(_message.Message):
    __slots__ = ("reports", "is_relayed")
    REPORTS_FIELD_NUMBER: _ClassVar[int]
    IS_RELAYED_FIELD_NUMBER: _ClassVar[int]
    reports: _containers.RepeatedCompositeFieldContainer[Report]
    is_relayed: bool
    def __init__(self, reports: _Optional[_Iterable[_Union[Report, _Mapping]]] = ..., is_relayed: _Optional[bool] = ...) -> None: ...

class PackedBatch(_message.Message):
    __slots__ = ("reports", "is_relayed")
    REPORTS_FIELD_NUMBER: _ClassVar[int]
    IS_RELAYED_FIELD_NUMBER: _ClassVar[int]
    reports: _containers.RepeatedScalarFieldContainer[bytes]
    is_relayed: bool
    def __init__(self, reports: _Optional[_Iterable[bytes]] = ..., is_relayed: _Optional[bool] = ...) -> None: ...

class Report(_message.Message):
    __slots__ = ("host", "epoch", "layout", "changed", "totals", "facts", "ranks", "notice_digest", "answers")
    class FactsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: bytes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
    class AnswersEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: bytes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
    HOST_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    CHANGED_FIELD_NUMBER: _ClassVar[int]
    TOTALS_FIELD_NUMBER: _ClassVar[int]
    FACTS_FIELD_NUMBER: _ClassVar[int]
    RANKS_FIELD_NUMBER: _ClassVar[int]
    NOTICE_DIGEST_FIELD_NUMBER: _ClassVar[int]
    ANSWERS_FIELD_NUMBER: _ClassVar[int]
    host: str
    epoch: int
    layout: bytes
    changed: bytes
    totals: bytes
    facts: _containers.ScalarMap[str, bytes]
    ranks: _containers.RepeatedCompositeFieldContainer[Rank]
    notice_digest: int
    answers: _containers.ScalarMap[str, bytes]
    def __init__(self, host: _Optional[str] = ..., epoch: _Optional[int] = ..., layout: _Optional[bytes] = ..., changed: _Optional[bytes] = ..., totals: _Optional[bytes] = ..., facts: _Optional[_Mapping[str, bytes]] = ..., ranks: _Optional[_Iterable[_Union[Rank, _Mapping]]] = ..., notice_digest: _Optional[int] = ..., answers: _Optional[_Mapping[str, bytes]] = ...) -> None: ...

class Layout(_message.Message):
    __slots__ = ("ports", "port_of", "names", "is_switch", "is_simulated")
    PORTS_FIELD_NUMBER: _ClassVar[int]
    PORT_OF_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    IS_SWITCH_FIELD_NUMBER: _ClassVar[int]
    IS_SIMULATED_FIELD_NUMBER: _ClassVar[int]
    ports: _containers.RepeatedScalarFieldContainer[str]
    port_of: _containers.RepeatedScalarFieldContainer[int]
    names: _containers.RepeatedScalarFieldContainer[str]
    is_switch: bool
    is_simulated: bool
    def __init__(self, ports: _Optional[_Iterable[str]] = ..., port_of: _Optional[_Iterable[int]] = ..., names: _Optional[_Iterable[str]] = ..., is_switch: _Optional[bool] = ..., is_simulated: _Optional[bool] = ...) -> None: ...

class Rank(_message.Message):
    __slots__ = ("job", "rank", "size", "state", "steps", "waiting_s", "stalled_s", "finished_steps", "flight_record", "pid")
    class State(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        RUNNING: _ClassVar[Rank.State]
        SILENT: _ClassVar[Rank.State]
        STOPPED: _ClassVar[Rank.State]
        DEAD: _ClassVar[Rank.State]
        FINISHED: _ClassVar[Rank.State]
    RUNNING: Rank.State
    SILENT: Rank.State
    STOPPED: Rank.State
    DEAD: Rank.State
    FINISHED: Rank.State
    JOB_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    WAITING_S_FIELD_NUMBER: _ClassVar[int]
    STALLED_S_FIELD_NUMBER: _ClassVar[int]
    FINISHED_STEPS_FIELD_NUMBER: _ClassVar[int]
    FLIGHT_RECORD_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    job: str
    rank: int
    size: int
    state: Rank.State
    steps: int
    waiting_s: float
    stalled_s: float
    finished_steps: _containers.RepeatedCompositeFieldContainer[Step]
    flight_record: bytes
    pid: int
    def __init__(self, job: _Optional[str] = ..., rank: _Optional[int] = ..., size: _Optional[int] = ..., state: _Optional[_Union[Rank.State, str]] = ..., steps: _Optional[int] = ..., waiting_s: _Optional[float] = ..., stalled_s: _Optional[float] = ..., finished_steps: _Optional[_Iterable[_Union[Step, _Mapping]]] = ..., flight_record: _Optional[bytes] = ..., pid: _Optional[int] = ...) -> None: ...

class Step(_message.Message):
    __slots__ = ("number", "start_ns", "duration_s", "communication_s", "communicated_bytes", "collectives", "spans", "merged")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    START_NS_FIELD_NUMBER: _ClassVar[int]
    DURATION_S_FIELD_NUMBER: _ClassVar[int]
    COMMUNICATION_S_FIELD_NUMBER: _ClassVar[int]
    COMMUNICATED_BYTES_FIELD_NUMBER: _ClassVar[int]
    COLLECTIVES_FIELD_NUMBER: _ClassVar[int]
    SPANS_FIELD_NUMBER: _ClassVar[int]
    MERGED_FIELD_NUMBER: _ClassVar[int]
    number: int
    start_ns: int
    duration_s: float
    communication_s: float
    communicated_bytes: int
    collectives: int
    spans: _containers.RepeatedCompositeFieldContainer[Span]
    merged: int
    def __init__(self, number: _Optional[int] = ..., start_ns: _Optional[int] = ..., duration_s: _Optional[float] = ..., communication_s: _Optional[float] = ..., communicated_bytes: _Optional[int] = ..., collectives: _Optional[int] = ..., spans: _Optional[_Iterable[_Union[Span, _Mapping]]] = ..., merged: _Optional[int] = ...) -> None: ...

class Span(_message.Message):
    __slots__ = ("name", "start_ns", "duration_s", "size_bytes", "is_collective")
    NAME_FIELD_NUMBER: _ClassVar[int]
    START_NS_FIELD_NUMBER: _ClassVar[int]
    DURATION_S_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    IS_COLLECTIVE_FIELD_NUMBER: _ClassVar[int]
    name: str
    start_ns: int
    duration_s: float
    size_bytes: int
    is_collective: bool
    def __init__(self, name: _Optional[str] = ..., start_ns: _Optional[int] = ..., duration_s: _Optional[float] = ..., size_bytes: _Optional[int] = ..., is_collective: _Optional[bool] = ...) -> None: ...

class Orders(_message.Message):
    __slots__ = ("term", "orders", "lineage")
    TERM_FIELD_NUMBER: _ClassVar[int]
    ORDERS_FIELD_NUMBER: _ClassVar[int]
    LINEAGE_FIELD_NUMBER: _ClassVar[int]
    term: int
    orders: _containers.RepeatedCompositeFieldContainer[Order]
    lineage: int
    def __init__(self, term: _Optional[int] = ..., orders: _Optional[_Iterable[_Union[Order, _Mapping]]] = ..., lineage: _Optional[int] = ...) -> None: ...

class Order(_message.Message):
    __slots__ = ("host", "resend", "notice", "refusal")
    HOST_FIELD_NUMBER: _ClassVar[int]
    RESEND_FIELD_NUMBER: _ClassVar[int]
    NOTICE_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    host: str
    resend: bool
    notice: Notice
    refusal: str
    def __init__(self, host: _Optional[str] = ..., resend: _Optional[bool] = ..., notice: _Optional[_Union[Notice, _Mapping]] = ..., refusal: _Optional[str] = ...) -> None: ...

class Notice(_message.Message):
    __slots__ = ("digest", "topics")
    class TopicsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: bytes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    TOPICS_FIELD_NUMBER: _ClassVar[int]
    digest: int
    topics: _containers.ScalarMap[str, bytes]
    def __init__(self, digest: _Optional[int] = ..., topics: _Optional[_Mapping[str, bytes]] = ...) -> None: ...

class Request(_message.Message):
    __slots__ = ("verb", "arguments")
    VERB_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    verb: str
    arguments: bytes
    def __init__(self, verb: _Optional[str] = ..., arguments: _Optional[bytes] = ...) -> None: ...

class Reply(_message.Message):
    __slots__ = ("result",)
    RESULT_FIELD_NUMBER: _ClassVar[int]
    result: bytes
    def __init__(self, result: _Optional[bytes] = ...) -> None: ...
