"""Every fault at once. SOAK_SECONDS sets the length, and SOAK_SEED the choices, though not their timing."""

import asyncio
import os
import random
import signal
import statistics
import time

from clients import MANNERS, Clients, Request
from daemon import Daemon
from exits import Exit
from ledger import Ledger, eventually
from sites import FAULTY_ANSWERS, GOOD_ANSWERS, REST_SECONDS, RESTING, Sites
from upsets import Upsets

SECONDS = float(os.environ.get("SOAK_SECONDS", "45"))
SEED = os.environ.get("SOAK_SEED", "1")
CLIENTS = 48
# For the allocator's own ebb and flow, and in a short run for caches that are still filling.
MEMORY_SLACK_MIB = 8 if SECONDS >= 300 else 16
# Well under the number of times that each fault happens, so a leak on any one path shows.
DESCRIPTOR_SLACK = 4
EXPECTED_FAULTS = [
    *(f"site {answer}" for answer in GOOD_ANSWERS + FAULTY_ANSWERS),
    *(f"client {manner}" for manner in MANNERS),
]
EXPECTED_OUTCOMES = ["page", "cut short", "site's 429", "refused: dns", "refused: timeout", "refused: bad-response"]


def chance_for(part):
    return random.Random(f"{SEED} {part}")


class Soak:
    def __init__(self, folder):
        self.folder, self.ledger, self.memory = folder, Ledger(), []
        self.sites = Sites(folder, self.ledger, chance_for("sites"))
        self.exits = [Exit(f"127.8.5.{number}") for number in (1, 2, 3)]

    async def run(self):
        self.began = time.monotonic()
        asyncio.get_running_loop().set_exception_handler(self.note_crash)
        await asyncio.gather(self.sites.start(), *(exit.start() for exit in self.exits))
        self.daemon = Daemon(self.folder, self.sites, self.exits)
        self.upsets = Upsets(self.daemon, self.exits, self.ledger, chance_for("upsets"))
        try:
            await self.daemon.start()
            self.clients, is_over = Clients(self.daemon, self.sites, self.ledger), asyncio.Event()
            await self.visit_resting_site()
            async with asyncio.TaskGroup() as traffic:
                for number in range(CLIENTS):
                    traffic.create_task(self.clients.keep_visiting(chance_for(number), is_over))
                await self.short_lives()
                await self.long_life()
                is_over.set()
            await self.check_at_rest()
        finally:
            if self.daemon.process and self.daemon.process.returncode is None:
                await self.daemon.end(signal.SIGKILL)
            self.sites.stop()
            for exit in self.exits:
                exit.die()

    def note_crash(self, _loop, context):
        """A site or an exit that crashes has been sent something that is not HTTP."""
        error = context.get("exception")
        self.ledger.require(not isinstance(error, ValueError | AssertionError | LookupError), f"{error!r}")

    async def short_lives(self):
        saved = self.daemon.state / "hosts.json"
        await eventually("the pause was saved", lambda: saved.exists() and RESTING in saved.read_text())
        for state_mode in (0o500, 0o700):
            await asyncio.sleep(SECONDS / 15)
            await self.upsets.kill(state_mode)

    async def long_life(self):
        async def repeat(upset):
            await upset()
            while time.monotonic() < self.began + SECONDS - 5:
                await asyncio.sleep(self.upsets.chance.uniform(1, 5))
                await upset()

        async def watch_memory():
            """Hung lookups take memory while they last, so it is read between their bouts."""
            while len(self.memory) < 2 or time.monotonic() < self.began + SECONDS - 5:
                await self.upsets.hang_lookups()
                self.memory.append(self.daemon.mebibytes())

        upsets = self.upsets
        await upsets.leave_log_unread()
        kinds = (upsets.reload, upsets.spoil_state_directory, upsets.jump_clock, upsets.kill_exits)
        await asyncio.gather(watch_memory(), *map(repeat, kinds))
        await eventually("every fault had happened", lambda: all(self.ledger.faults[name] for name in EXPECTED_FAULTS))
        await eventually("every outcome was seen", lambda: all(self.ledger.outcomes[n] for n in EXPECTED_OUTCOMES))

    async def visit_resting_site(self):
        """The first visit earns a long Retry-After, and no later one may reach the site."""

        async def is_told_to_wait():
            request = Request(RESTING, "/rest/1")
            await self.clients.visit("plain", "http", [request], chance_for("rest"))
            assert self.sites.times_rest_was_asked <= 1, "a Retry-After was forgotten"
            return request.outcome == "refused: paused"

        await eventually("the resting site was paused", is_told_to_wait)

    async def check_at_rest(self):
        daemon = self.daemon
        await self.visit_resting_site()
        left = (await daemon.api(f"hosts/{RESTING}"))["pause_seconds"]
        assert REST_SECONDS - (time.monotonic() - self.began) - 5 < left < REST_SECONDS + 5
        await eventually("the gauges were at zero", daemon.is_idle)

        async def has_given_back_descriptors():
            # A reload closes the idle connections, and no others.
            await self.upsets.reload()
            return daemon.descriptors() <= daemon.descriptors_at_start + DESCRIPTOR_SLACK

        try:
            await eventually("the descriptors were given back", has_given_back_descriptors)
        except AssertionError as error:
            error.add_note(daemon.open_files())
            raise
        self.descriptors = daemon.descriptors_at_start, daemon.descriptors()
        self.leftovers = daemon.open_files() if self.descriptors[1] > self.descriptors[0] else ""
        assert await daemon.end(signal.SIGTERM) == 0
        assert '"stopped"' in daemon.lines[-1]

    def later_memory(self):
        """In the second and the last third of the last life. The first fills the caches."""
        later = self.memory[len(self.memory) // 3 :]
        return statistics.median(later[: len(later) // 2]), statistics.median(later[len(later) // 2 :])

    def report(self):
        def listed(counts):
            return ", ".join(f"{name} {count}" for name, count in sorted(counts.items(), key=str))

        return (
            f"\nSeed {SEED}: {self.ledger.outcomes.total()} requests in {time.monotonic() - self.began:.0f} s"
            f"\nOutcomes: {listed(self.ledger.outcomes)}\nFaults: {listed(self.ledger.faults)}"
            "\nDescriptors: {} at the last start, {} at the end".format(*self.descriptors)
            + "\nMemory in the second and the last third: {:.1f}, {:.1f} MiB".format(*self.later_memory())
        )


def test_the_proxy_survives_everything_at_once(tmp_path, capsys):
    soak = Soak(tmp_path)
    asyncio.run(soak.run())
    with capsys.disabled():
        print(soak.report(), soak.leftovers, sep="\n")

    assert soak.ledger.violations[:20] == []
    assert not [line for line in soak.daemon.lines if "panicked" in line]
    assert soak.ledger.outcomes["late"] < soak.ledger.outcomes.total() / 4
    middle, last = soak.later_memory()
    assert last < middle + MEMORY_SLACK_MIB
