"""Takes hosts in turn, at a cost that does not grow with those that are paused. Time is an argument."""

from __future__ import annotations

import heapq
from collections import OrderedDict
from collections.abc import Callable

# The turn of a host that waits for one of its downloads to end. There are no more of those than downloads.
FULL = float("inf")


class Rota:
    """The names of the hosts that have requests waiting."""

    def __init__(self) -> None:
        self._awake: OrderedDict[str, None] = OrderedDict()
        self._asleep: dict[str, float] = {}
        self._alarms: list[tuple[float, str]] = []

    def add(self, name: str, due: float | None = None) -> None:
        """A host that is asleep stays so, unless it is `due` sooner."""
        if name not in self._asleep:
            self._awake[name] = None
        elif due is not None and due < self._asleep[name]:
            self._sleep(name, due)

    def choose(self, now: float, next_turn: Callable[[str], float | None]) -> str | None:
        """`next_turn` gives the time from which a host may be asked, or None if it has nothing waiting."""
        while self._alarms and self._alarms[0][0] <= now:
            at, name = heapq.heappop(self._alarms)
            if self._asleep.get(name) == at:
                del self._asleep[name]
                self._awake[name] = None
        for _ in range(len(self._awake)):
            name, _ = self._awake.popitem(last=False)
            turn = next_turn(name)
            if turn is None:
                continue
            if now < turn < FULL:
                self._sleep(name, turn)
                continue
            self._awake[name] = None
            if turn <= now:
                return name
        return None

    def _sleep(self, name: str, until: float) -> None:
        self._asleep[name] = until
        heapq.heappush(self._alarms, (until, name))
