"""Which host or path is slow, from tests between pairs."""

from collections.abc import Iterator

from railwright.doctor import needs
from railwright.doctor.baselines import quoted_row
from railwright.doctor.case import Case, grouped
from railwright.doctor.pairs import Pair, blame
from railwright.doctor.rule import Hit, Need, rule
from railwright.facts.base import Fact
from railwright.facts.job import Benchmark, PairResult, Perftest

_PAIR_SHARE = 0.85


def _pair_tests(case: Case) -> list[dict[Pair, tuple[float, Fact]]]:
    """Per kind of test, the best result of each pair."""
    results: list[tuple[object, tuple[str, ...], float, Fact]] = [
        ("table", r.hosts, r.bandwidth, r) for r in case.of(PairResult)
    ]
    for run in case.of(Benchmark):
        if len(run.hosts) == 2:
            row = max(run.rows, key=lambda row: (row.size_bytes, row.algbw_gbs))
            results.append(
                (
                    (run.collectives[0], run.ranks, row.size_bytes, run.setting),
                    run.hosts,
                    row.busbw_gbs or 0,
                    quoted_row(run, row),
                )
            )
    for test in case.of(Perftest):
        if test.local and test.remote and test.unit and test.rows:
            last = test.rows[-1]
            results.append(
                (
                    (test.test, test.uses_gpu, last["size_bytes"]),
                    (test.local, test.remote),
                    last["average_gbps"],
                    test,
                )
            )
    kinds = grouped(sorted(results, key=lambda result: result[2]), lambda result: result[0]).values()
    tables = [{(min(hosts), max(hosts)): (value, fact) for _, hosts, value, fact in kind} for kind in kinds]
    return [table for table in tables if len(table) > 1]


_PAIRS = Need("tests between several pairs of hosts; see `railwright pairs`", _pair_tests)


def _blamed(
    case: Case,
) -> Iterator[tuple[dict[Pair, tuple[float, Fact]], float, tuple[list[str], list[Pair], list[Pair]]]]:
    for table in _pair_tests(case):
        ordered = sorted(value for value, _ in table.values())
        good = ordered[-1 - len(ordered) // 10]
        yield (
            table,
            good,
            blame(table, {pair: value for pair, (value, _) in table.items() if value < _PAIR_SHARE * good}),
        )


@rule("speed.slow-host", _PAIRS, "https://github.com/NVIDIA/nccl-tests/issues/106", 30, ("slow",), "slow")
def slow_host(case: Case) -> Iterator[Hit]:
    """A host is slow with every partner.

    A pair is slow below 85% of the best tenth. Hosts are blamed so that the fewest explain the most pairs.
    """
    for table, good, (hosts, _, _) in _blamed(case):
        for host in hosts:
            own = [result for pair, result in table.items() if host in pair]
            summary = (
                f"All {len(own)} tests with {host} are slow: at most {max(v for v, _ in own):.1f}, "
                f"where good pairs reach {good:.1f}."
            )
            yield Hit(
                [fact for _, fact in own],
                "",
                summary,
                "Drain it, and look at its NICs, cables and PCIe links.",
                "error",
                f"railwright collect, on {host}",
                places=(host,),
            )


@rule("speed.slow-path", _PAIRS, needs.nccl_issue(325), 25, ("slow",), "slow")
def slow_path(case: Case) -> Iterator[Hit]:
    """A pair is slow, although no single host explains it.

    If both reach full speed with others, the path between them is at fault: a hash collision or a bad link
    between switches. Otherwise one more test tells.
    """
    for table, good, (_, paths, unsure) in _blamed(case):
        fast = max(table, key=lambda pair: table[pair][0])
        for a, b in [*paths, *unsure]:
            summary, places = (
                f"{a} and {b} reach {table[a, b][0]:.1f}, where good pairs reach {good:.1f}.",
                (f"{a} ↔ {b}",),
            )
            if (a, b) in paths:
                fix = (
                    "Look at the switch links between them. More queue pairs "
                    "(NCCL_IB_QPS_PER_CONNECTION=4) or adaptive routing spread a collision."
                )
                yield Hit(
                    [table[a, b][1]],
                    "",
                    f"{summary} Each is fast with another partner, so it is the path, not a node.",
                    fix,
                    places=places,
                )
            else:
                untried = a if a not in fast else b
                settle = (
                    f"run the same test between {untried} and "
                    f"{next(host for host in fast if host not in (a, b))}"
                )
                yield Hit(
                    [table[a, b][1]],
                    "",
                    f"{summary} It could be a host or the path.",
                    "Test each with a good partner.",
                    settle=settle,
                    group="unsure",
                    places=places,
                    weight=20,
                )
