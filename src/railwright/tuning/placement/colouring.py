"""Edge colouring of a bipartite multigraph, by König's alternating paths."""

from collections import Counter, defaultdict
from collections.abc import Sequence


def colour_edges(left: Sequence[int], right: Sequence[int], colours: int) -> list[int]:
    """A vertex with d edges has at most ceil(d / colours) of each colour, which is the least possible."""
    ends = list(zip(_split(left, colours, 0), _split(right, colours, 1), strict=True))
    edge_at: defaultdict[tuple[int, int, int], dict[int, int]] = defaultdict(dict)  # by vertex, then colour
    found = [0] * len(ends)

    def paint(edge: int, colour: int) -> None:
        found[edge] = colour
        for vertex in ends[edge]:
            edge_at[vertex][colour] = edge

    for edge, (u, v) in enumerate(ends):
        # Starting at another colour each time spreads light traffic over all the switches above.
        turn = [(edge + i) % colours for i in range(colours)]
        free_at_u = [colour for colour in turn if colour not in edge_at[u]]
        a = next((colour for colour in free_at_u if colour not in edge_at[v]), free_at_u[0])
        if a in edge_at[v]:
            # Swap a and b along the path from v. It cannot reach u, where a is free.
            b = next(colour for colour in turn if colour not in edge_at[v])
            chain, at, wanted = [], v, a
            while (step := edge_at[at].get(wanted)) is not None:
                chain.append(step)
                at, wanted = ends[step][1 - at[0]], a + b - wanted
            for step in chain:
                for vertex in ends[step]:
                    del edge_at[vertex][found[step]]
            for step in chain:
                paint(step, a + b - found[step])
        paint(edge, a)
    return found


def _split(vertices: Sequence[int], most: int, side: int) -> list[tuple[int, int, int]]:
    """Into copies with at most `most` edges each."""
    seen, found = Counter[int](), []
    for vertex in vertices:
        found.append((side, vertex, seen[vertex] // most))
        seen[vertex] += 1
    return found
