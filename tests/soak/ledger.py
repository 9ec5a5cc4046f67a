"""What happened in a run, and what must not have."""

import asyncio
import inspect
import time
from collections import Counter

# Only a hang takes this long: it is over the 5 minutes for which an exit may be ejected.
PATIENCE = 330


class Ledger:
    def __init__(self):
        self.faults = Counter()
        self.outcomes = Counter()
        self.violations = []

    def require(self, holds, violation):
        if not holds:
            self.violations.append(violation)


async def eventually(what, condition):
    deadline = time.monotonic() + PATIENCE
    while not (await result if inspect.isawaitable(result := condition()) else result):
        assert time.monotonic() < deadline, f"waited in vain until {what}"
        await asyncio.sleep(0.1)
