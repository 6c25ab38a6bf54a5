"""What must hold through every fault."""

from collections.abc import Sequence

from coinfer_lab.chaos.faults import Episode
from coinfer_lab.chaos.load import WRONG, Query

_RECOVERY_SECONDS = 10.0
_SLOW_FOR_SECONDS = 6.0
"""For this long after a fault a query may wait for the member that it hit."""
_USER_SECONDS = 0.25
"""Beyond the deadline, for what a gateway cannot time: connecting, and the user's own code."""
_IN_FLIGHT_SECONDS = 0.5
"""A query sent this long before SIGTERM has surely reached its gateway."""


def reached_a_gateway(queries: Sequence[Query], episodes: Sequence[Episode]) -> list[Query]:
    """Without those sent to a dead or frozen gateway, which a load balancer would have avoided."""
    outages = [e for e in episodes if e.target.role == "gateway" and e.fault != "cut"]

    def hit(query: Query, outage: Episode) -> bool:
        if query.gateway != outage.target.name or query.sent > outage.ended:
            return False
        if outage.fault == "stop":
            return query.sent > outage.struck - _IN_FLIGHT_SECONDS
        return query.sent + query.seconds > outage.struck

    return [q for q in queries if q.failure == WRONG or not any(hit(q, o) for o in outages)]


def during(queries: Sequence[Query], episode: Episode) -> list[Query]:
    return [query for query in queries if episode.began <= query.sent < episode.ended]


def slow_for(queries: Sequence[Query], episode: Episode, deadline: float) -> float:
    """Seconds into a freeze or a cut until no query waited for a third of its deadline."""
    slow = [q.sent for q in queries if q.sent < episode.mended and q.seconds > deadline / 3]
    return max([episode.struck, *slow]) - episode.struck


def violations(queries: Sequence[Query], episodes: Sequence[Episode], deadline: float) -> list[str]:
    found = []
    for query in queries:
        last = next((e for e in reversed(episodes) if e.began <= query.sent + query.seconds), None)
        when = f"after {last.fault} {last.target.name}" if last else "before any fault"
        if query.failure:
            found.append(f"{when}, a query failed: {query.failure}")
        elif query.seconds > deadline + _USER_SECONDS:
            found.append(f"{when}, a query took {query.seconds:.2f} s")
    for episode in episodes:
        when = f"after {episode.fault} {episode.target.name}"
        if episode.recovery > _RECOVERY_SECONDS:
            found.append(f"{when}, the network took {episode.recovery:.1f} s to be whole")
        if episode.exit_status:
            found.append(f"{when}, it exited with status {episode.exit_status}")
        slow = slow_for(queries, episode, deadline)
        if slow > _SLOW_FOR_SECONDS:
            found.append(f"{when}, queries were slow for {slow:.1f} s")
    return found
