"""Algorithms on directed graphs of names. All are iterative, so a long path cannot overflow the stack."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping


def find_reachable(start_nodes: Iterable[str], get_neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    """Return `start_nodes` and every node that is reachable from them."""
    visited = set(start_nodes)
    pending = list(visited)
    while pending:
        for neighbour in get_neighbours(pending.pop()):
            if neighbour not in visited:
                visited.add(neighbour)
                pending.append(neighbour)
    return visited


def invert_graph(graph: Mapping[str, Iterable[str]]) -> dict[str, list[str]]:
    """Return `graph` with every edge reversed. Edges to nodes outside `graph` are dropped."""
    inverted_graph: dict[str, list[str]] = {name: [] for name in graph}
    for name, neighbours in graph.items():
        for neighbour in neighbours:
            if neighbour in inverted_graph:
                inverted_graph[neighbour].append(name)
    return inverted_graph


def find_components(graph: Mapping[str, Iterable[str]]) -> list[set[str]]:
    """Return the strongly connected components of `graph`, each after those that it points to (Kosaraju)."""
    inverted_graph = invert_graph(graph)
    postorder: list[str] = []
    visited: set[str] = set()
    pending = [(name, False) for name in graph]
    while pending:
        name, is_expanded = pending.pop()
        if is_expanded:
            postorder.append(name)
        elif name not in visited:
            visited.add(name)
            pending.append((name, True))
            pending.extend((neighbour, False) for neighbour in inverted_graph[name])
    components = []
    for name in reversed(postorder):
        if name in visited:
            components.append(
                find_reachable(
                    [name], lambda member: (neighbour for neighbour in graph[member] if neighbour in visited)
                )
            )
            visited.difference_update(components[-1])
    return components


def find_shortest_cycle(start: str, graph: Mapping[str, Iterable[str]], allowed_nodes: Collection[str]) -> list[str]:
    """Return a shortest path through `allowed_nodes` from `start` back to itself, or an empty list."""
    predecessors: dict[str, str] = {}
    pending = deque([start])
    while pending and start not in predecessors:
        name = pending.popleft()
        for neighbour in sorted(graph[name]):
            if neighbour in allowed_nodes and neighbour not in predecessors:
                predecessors[neighbour] = name
                pending.append(neighbour)
    if start not in predecessors:
        return []
    path = [start, predecessors[start]]
    while path[-1] != start:
        path.append(predecessors[path[-1]])
    return path[::-1]
