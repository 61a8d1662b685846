"""`simulate inference`: the network's share of the time to the first token, and of each token after it."""

import math
from dataclasses import dataclass

from railwright.arrays import Ints, count_to
from railwright.cluster.job import VALUE_BYTES
from railwright.cluster.language_model import Model
from railwright.cluster.model import Cluster
from railwright.cluster.operations import Inference
from railwright.cluster.units import plural
from railwright.engines.link_times import at_once
from railwright.fabric.graph import Fabric
from railwright.libraries.groups import Call, Groups, fabric_assumptions
from railwright.workloads import shapes
from railwright.workloads.hardware import peaks
from railwright.workloads.placement import place, ranks_on
from railwright.workloads.shapes import Part
from railwright.workloads.training.constants import fitted_constants
from railwright.workloads.training.split import divisors


@dataclass(frozen=True)
class Transfer:
    phase: str
    """prefill, handover or decode."""
    kind: str
    """tensor, dispatch, combine or KV cache."""
    calls: int
    size_bytes: int
    time_us: float
    """Of one call alone."""
    limit: str
    bottleneck: str


@dataclass(frozen=True)
class InferenceResults:
    model: str
    layout: dict[str, int]
    first_token_s: float
    first_token_network_s: float
    first_token_parts_s: dict[str, float]
    per_token_s: float
    per_token_network_s: float
    per_token_parts_s: dict[str, float]
    kv_cache_bytes: float
    """Of one prompt, as it is handed over."""
    kv_transfer_s: float
    """With what the prefill hides."""
    memory_gib: float
    fits_memory: bool
    transfers: tuple[Transfer, ...]
    assumptions: tuple[str, ...]


@dataclass(frozen=True)
class _Service:
    cluster: Cluster
    spec: Inference
    model: Model
    tp: int
    ep: int


def simulate_inference(fabric: Fabric, *, seed: int = 0) -> InferenceResults:
    """Time one request to the cluster's `inference` service, while every replica is busy with others."""
    service = _service(fabric.cluster)
    spec, model, tp = service.spec, service.model, service.tp
    prefill, decode, notes = _pools(service, seed)
    groups: list[Groups] = []
    phases = {
        "prefill": _calls(service, fabric, prefill, spec.prompt_tokens, seed, groups),
        "decode": _calls(service, fabric, decode, spec.batch, seed, groups),
    }
    parts_s = {
        phase: {"compute": compute_s, "tensor": 0.0, "expert": 0.0}
        for phase, compute_s in zip(phases, _compute_s(service), strict=True)
    }
    kv_bytes = _kv_bytes(service, spec.prompt_tokens)
    pieces, handover = model.layers if spec.kv_transfer == "layerwise" else 1, None
    if prefill is not decode:
        senders, receivers = prefill.reshape(-1, tp), decode.reshape(-1, tp)
        partners = receivers[count_to(len(senders)).astype(int) * len(receivers) // len(senders)]
        groups.append(Groups(fabric, _pairs(senders, partners), seed=seed))
        handover = groups[-1].call("send_recv", kv_bytes / pieces)
    kv_s = pieces * handover.time_s if handover else 0.0
    alone_s = parts_s["prefill"]["compute"] + sum(n * call.time_s for n, call in phases["prefill"].values())
    for phase, calls in phases.items():
        for kind, (count, call) in calls.items():
            # A busy prefill pool sends caches for this share of the time, and they cross the same links.
            shared = (
                min(1, kv_s / alone_s) * (at_once(call.shares(), handover.shares()) - 1) if handover else 0
            )
            parts_s[phase]["tensor" if kind == "tensor" else "expert"] += count * call.time_s * (1 + shared)
    first_s, each_s = parts_s["prefill"], parts_s["decode"]
    first_s["kv_cache"] = max(kv_s / pieces, kv_s - sum(first_s.values()) * (1 - 1 / pieces))

    memory_bytes = _weight_bytes(service, 1) + spec.batch * _kv_bytes(
        service, spec.prompt_tokens + spec.output_tokens
    )
    phases = {
        "prefill": phases["prefill"],
        "handover": {"KV cache": (pieces, handover)} if handover else {},
    } | phases
    gpus, accelerator = fabric.cluster.node.gpus, fabric.cluster.node.accelerator
    if spec.prefill_compute_s is None or spec.decode_compute_s is None:
        notes.append("Compute is a bare roofline, which no measurement backs; see inference.decode_compute.")
    notes.append("Calls do not overlap compute, and no request waits in a queue.")
    return InferenceResults(
        model=model.name,
        layout={
            "tp": tp,
            "ep": service.ep,
            "prefill_nodes": 0 if prefill is decode else len(prefill) // gpus,
            "decode_nodes": math.ceil(len(decode) / gpus),
            "prompt_tokens": spec.prompt_tokens,
            "batch": spec.batch,
        },
        first_token_s=sum(first_s.values()),
        first_token_network_s=sum(first_s.values()) - first_s["compute"],
        first_token_parts_s=first_s,
        per_token_s=sum(each_s.values()),
        per_token_network_s=sum(each_s.values()) - each_s["compute"],
        per_token_parts_s=each_s,
        kv_cache_bytes=kv_bytes * tp,
        kv_transfer_s=kv_s,
        memory_gib=memory_bytes / 2**30,
        fits_memory=memory_bytes <= (accelerator.memory_bytes or math.inf),
        transfers=tuple(
            Transfer(
                phase, kind, n, c.size_bytes, c.time_s * 1e6, c.bottleneck.limit, c.bottleneck.explanation
            )
            for phase, calls in phases.items()
            for kind, (n, c) in calls.items()
        ),
        assumptions=(*notes, *fabric_assumptions(fabric, groups, seed)),
    )


def _service(cluster: Cluster) -> _Service:
    spec, job = cluster.inference or Inference(), cluster.job
    if (model := spec.model or (job.model if job else None)) is None:
        raise cluster.error(
            "inference.model", "is missing", "Add one, like `inference: {model: llama3-70b}`."
        )
    ep = spec.ep or (job.parallel.ep if job and not spec.model else 1)
    tp = spec.tp or (1 if ep > 1 else math.gcd(cluster.node.gpus, cluster.node.domain_gpus, model.heads))
    for key, size, whole, what in (("tp", tp, model.heads, "heads"), ("ep", ep, model.experts, "experts")):
        if max(1, whole) % size:
            nearest = sorted(divisors(max(1, whole)), key=lambda d: abs(math.log(d / size)))[:2]
            remedy = f"The nearest that fit: {' or '.join(map(str, nearest))}."
            raise cluster.error(
                f"inference.{key}", f"{size} does not divide the model's {whole} {what}", remedy
            )
    if spec.expert_load > ep > 1:
        raise cluster.error("inference.expert_load", "is more than all tokens", f"Use at most {ep}.")
    return _Service(cluster, spec, model, tp, ep)


def _pools(service: _Service, seed: int) -> tuple[Ints, Ints, list[str]]:
    """The ranks that prefill and those that decode, which are one array if all do both."""
    cluster, spec = service.cluster, service.spec
    replica, gpus = math.lcm(service.tp, service.ep), cluster.node.gpus
    count = len(spec.placement) if isinstance(spec.placement, tuple) else cluster.nodes
    ranks = ranks_on(
        cluster, place(cluster, "inference", spec.placement, count, 0 * count_to(cluster.nodes), seed)
    )
    if replica > len(ranks):
        message = f"one replica takes {replica:,} ranks, and there are {len(ranks):,}"
        raise cluster.error("inference", message, "Lower tp or ep.")
    unit, nodes = math.lcm(replica, gpus) // gpus, spec.prefill_nodes
    if nodes is None:
        nodes = max(1, count // 4 // unit) * unit * (count >= 2 * unit)
    if nodes % unit or nodes * gpus + replica > len(ranks):
        remedy = f"Use a multiple of {unit} up to {max(0, count // unit - 1) * unit:,}, or 0 for one pool."
        raise cluster.error("inference.prefill_nodes", "does not leave whole replicas in both pools", remedy)
    idle = (len(ranks) - nodes * gpus) % replica
    decode = ranks[nodes * gpus : len(ranks) - idle]
    notes = [f"Replicas of {replica:,} leave {plural(idle, 'rank')} idle."] * (idle > 0)
    unused = ["kv_transfer"] * (nodes == 0) + ["expert_load"] * (service.ep == 1)
    if unused := [f"inference.{key}" for key in unused if key in spec.model_fields_set]:
        notes.append(f"No effect with the other settings of this service: {', '.join(unused)}.")
    return ranks[: nodes * gpus] if nodes else decode, decode, notes


def _pairs(senders: Ints, receivers: Ints) -> Ints:
    pairs = senders.repeat(2).reshape(-1, 2)
    pairs[:, 1] = receivers.reshape(-1)
    return pairs


def _calls(
    service: _Service, fabric: Fabric, ranks: Ints, tokens: int, seed: int, made: list[Groups]
) -> dict[str, tuple[int, Call]]:
    """For one pass through the model: how many calls of each kind, and one of them."""
    model, calls = service.model, {}
    if service.tp > 1:
        made.append(tensor := Groups(fabric, ranks.reshape(-1, service.tp), seed=seed))
        whole_experts = model.expert_layers * (service.ep > 1 and not model.shared_ffn)
        calls["tensor"] = (
            2 * model.layers - whole_experts,
            tensor.call("all_reduce", 2 * tokens * model.hidden),
        )
    if service.ep > 1:
        made.append(
            experts := Groups(fabric, ranks.reshape(-1, service.ep), seed=seed, load=service.spec.expert_load)
        )
        values = tokens / service.tp * model.top_k * model.hidden
        for kind, value_bytes in (("dispatch", VALUE_BYTES[service.spec.precision]), ("combine", 2)):
            calls[kind] = model.expert_layers, experts.call("all_to_all", values * value_bytes)
    return calls


def _kv_bytes(service: _Service, tokens: float) -> float:
    """Of one sequence, on one rank."""
    width = shapes.key_value_width(service.model, service.tp)
    return tokens * service.model.layers * width * VALUE_BYTES[service.spec.kv_precision]


def _weight_bytes(service: _Service, experts_used: float) -> float:
    """On one rank, with that share of its experts."""
    model, tp, ep = service.model, service.tp, service.ep
    held = float(shapes.part_counts(model) @ shapes.part_parameters(model, tp, ep).sum(axis=1))
    experts = shapes.part_counts(model)[Part.EXPERT_LAYER] * model.experts / ep
    idle = (1 - experts_used) * experts * shapes.weights_in(shapes.expert_matrices(model, tp, ep))
    return float(held - idle) * VALUE_BYTES[service.spec.precision]


def _compute_s(service: _Service) -> tuple[float, float]:
    """For one prompt, and for one token of a whole batch."""
    spec, model, cluster = service.spec, service.model, service.cluster
    if spec.prefill_compute_s is not None and spec.decode_compute_s is not None:
        return spec.prefill_compute_s, spec.decode_compute_s
    peak, gpu = peaks(cluster, spec.precision, "inference"), fitted_constants().gpu(cluster.node.accelerator)

    def pass_s(tokens: int, context: float, cache_bytes: float) -> float:
        flops = tokens * shapes.forward_flops(model, context) / service.tp
        routed = tokens * max(1, service.ep // service.tp)
        used = 1 - (1 - model.top_k / max(1, model.experts)) ** routed
        moved_bytes = _weight_bytes(service, used) + cache_bytes
        return max(
            flops / (peak.flops * gpu.half_efficiency),
            moved_bytes / (peak.memory_bytes_per_s * gpu.memory_efficiency),
        )

    context = spec.prompt_tokens + spec.output_tokens / 2
    return (
        spec.prefill_compute_s or pass_s(spec.prompt_tokens, spec.prompt_tokens / 2, 0),
        spec.decode_compute_s or pass_s(spec.batch, context, spec.batch * _kv_bytes(service, context)),
    )
