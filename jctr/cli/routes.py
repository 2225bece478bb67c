"""`jctr routes`."""

from collections.abc import Iterator
from typing import Annotated

import typer

from jctr.cli._columns import aligned
from jctr.errors import Error
from jctr.routing import RouteTable, costs
from jctr.routing.all_to_all import choose_route
from jctr.routing.mesh import ROUTES, Route

_MAX_DEVICES = 1 << 20  # the route table has an entry for each


def routes(
    nodes: Annotated[int, typer.Option(min=1, help="How many nodes.")],
    local: Annotated[int, typer.Option(min=1, help="How many devices each node has.")],
    source: Annotated[int, typer.Option(help="The rank at which the route starts.")] = 0,
    dest: Annotated[
        int | None, typer.Option(help="The rank at which it ends. Default: the last.")
    ] = None,
    block: Annotated[
        int | None,
        typer.Option(
            min=1, help="Bytes that a device sends each device. Default: what auto assumes."
        ),
    ] = None,
) -> None:
    """Show a three-hop route, and each scheme's peers, messages and bytes. Needs no device."""
    if (devices := nodes * local) > _MAX_DEVICES:
        raise Error(
            f"{nodes} x {local} is {devices:,} devices, and the limit is {_MAX_DEVICES:,}. "
            "Lower --nodes or --local."
        )
    table = RouteTable([rank // local for rank in range(devices)])
    print(*_route_lines(table, source, devices - 1 if dest is None else dest), sep="\n")

    block = block or costs.typical_block_bytes(nodes, local)
    sent = {route: costs.traffic(route, nodes, local, block) for route in ROUTES}
    print(f"\nOne exchange on {nodes} x {local} devices, in blocks of {block:,} bytes:")
    print(aligned(_scheme_rows(sent), labels=1))
    print("\nIts hops, with padding:")
    print(aligned(_hop_rows(sent), labels=2))
    print(
        f"\nauto picks {choose_route('auto', nodes, local)} for this mesh. At this block size the "
        f"model favours {costs.fastest_route(nodes, local, block)}.\n"
        "Times come from assumed links, not from measurements."
    )


def _route_lines(table: RouteTable, source: int, dest: int) -> list[str]:
    ranks = table.route(source, dest)
    kinds = ["SRC", *(table.next_hop(rank, dest).kind.name for rank in ranks[:-1])]
    rows = [
        (kind, view.global_rank, view.node, view.local_rank)
        for kind, view in zip(kinds, map(table.view, ranks), strict=True)
    ]
    return [
        f"Three-hop route: {' -> '.join(map(str, ranks))}",
        aligned([("hop", "rank", "node", "local"), *rows], labels=1),
    ]


def _scheme_rows(sent: dict[Route, costs.Traffic]) -> Iterator[tuple[str | int, ...]]:
    yield "scheme", "local peers", "remote peers", "network messages", "network bytes", "model us"
    for route, counts in sent.items():
        peers = counts.local_peers, counts.remote_peers
        time = f"{costs.seconds(counts) * 1e6:,.1f}"
        yield route, *peers, counts.network_messages, counts.network_bytes, time


def _hop_rows(sent: dict[Route, costs.Traffic]) -> Iterator[tuple[str | int, ...]]:
    yield "scheme", "hop", "peers", "messages", "blocks each", "bytes each", "bytes in all"
    for route, counts in sent.items():
        for hop in counts.hops:
            sizes = hop.blocks, hop.message_bytes, hop.total_bytes
            yield route, hop.name, hop.peers, hop.messages, *sizes
