"""What befalls the daemon itself. Each upset waits for proof that it has bitten, and that it has passed."""

import asyncio
import json
import resource
import signal
import time
from datetime import datetime

from ledger import eventually

DAY = 86_400
HUNG_LOOKUPS = 600


class Upsets:
    def __init__(self, daemon, exits, ledger, chance):
        self.daemon, self.exits, self.ledger, self.chance = daemon, exits, ledger, chance

    async def kill(self, state_mode):
        await self.daemon.end(signal.SIGKILL)
        self.daemon.state.chmod(state_mode)
        await self.daemon.start()
        self.daemon.state.chmod(0o700)
        self.ledger.faults["kill -9"] += 1

    async def reload(self):
        good = self.daemon.settings(rate=self.chance.randint(100, 400))
        bad = self.chance.choice([good + "[[", good + "max_queue = 'many'", good.replace("site.pem", "missing.pem")])
        for kind, text, reply in (("bad", bad, "settings not reloaded"), ("good", good, "settings reloaded")):
            since = len(self.daemon.lines)
            self.daemon.settings_file.write_text(text)
            self.daemon.process.send_signal(signal.SIGHUP)
            await self.daemon.logs(reply, since)
            self.ledger.faults[f"{kind} reload"] += 1

    async def spoil_state_directory(self):
        pid, state = self.daemon.process.pid, self.daemon.state
        soft, hard = resource.prlimit(pid, resource.RLIMIT_FSIZE)
        for kind, error, spoil in (
            ("full", "File too large", lambda: resource.prlimit(pid, resource.RLIMIT_FSIZE, (16, hard))),
            ("read-only", "Permission denied", lambda: state.chmod(0o500)),
        ):
            # The daemon tells only of the first failure in a row.
            await eventually("the state was being saved", self.is_saving)
            since = len(self.daemon.lines)
            spoil()
            await self.daemon.logs(error, since)
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (soft, hard))
            state.chmod(0o700)
            await self.daemon.logs("being saved again", since)
            self.ledger.require(not (state / "hosts.json.damaged").exists(), f"a {kind} directory damaged the state")
            self.ledger.faults[f"{kind} state directory"] += 1

    def is_saving(self):
        news = (line for line in reversed(self.daemon.lines) if "pauses and learned" in line or '"ready"' in line)
        return "cannot save" not in next(news)

    async def jump_clock(self):
        # The clients' clock stays, and the proxy backdates its certificates by two days.
        for days in (1, -1, 0):
            self.daemon.set_clock(days * DAY)
            await eventually("the log showed the jump", lambda days=days: self.days_ahead() == days)
            self.ledger.faults["clock jump"] += 1
            await asyncio.sleep(1)

    def days_ahead(self):
        logged_at = datetime.fromisoformat(json.loads(self.daemon.lines[-1])["timestamp"])
        return round((logged_at.timestamp() - time.time()) / DAY)

    async def hang_lookups(self):
        """More than the runtime has threads for blocking work."""
        writers = []
        for number in range(HUNG_LOOKUPS):
            _, writer = await asyncio.open_connection(*self.daemon.address)
            writer.write(b"GET http://h%d.test/ HTTP/1.1\r\nHost: a\r\n\r\n" % number)
            writers.append(writer)
        await eventually("the lookups hung", lambda: self.daemon.threads() > HUNG_LOOKUPS * 0.9)
        await self.daemon.api("pools")
        self.ledger.require(self.daemon.threads() > HUNG_LOOKUPS / 2, "the API waited for the lookups")
        for writer in writers:
            writer.close()
        await eventually("the lookups' threads ended", lambda: self.daemon.threads() < 30)
        self.ledger.faults["hung lookup"] += HUNG_LOOKUPS
        # The proxy remembers a failed lookup for 5 s.
        await asyncio.sleep(6)

    async def leave_log_unread(self):
        """Lines are lost meanwhile, so no upset that waits for one may run beside this."""
        since = len(self.daemon.lines)
        self.daemon.is_log_read.clear()
        reader, writer = await asyncio.open_connection(*self.daemon.address)
        for _ in range(200):
            writer.write(b"HEAD http://politeproxy.invalid/%b HTTP/1.1\r\nHost: a\r\n\r\n" % (b"a" * 30_000))
            await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), 30)
        writer.close()
        await asyncio.sleep(1)
        self.daemon.is_log_read.set()
        await self.daemon.logs("log lines were dropped", since)
        self.ledger.faults["unread log"] += 1

    async def kill_exits(self):
        victims = self.chance.sample(self.exits, self.chance.randint(1, len(self.exits)))

        async def states():
            return [exit["state"] for exit in (await self.daemon.api("pools"))[0]["exits"]]

        async def is_one_ejected():
            return "ejected" in await states()

        async def are_all_up():
            return set(await states()) == {"up"}

        for exit in victims:
            exit.die()
        await eventually("a dead exit was ejected", is_one_ejected)
        for exit in victims:
            await exit.start()
        await eventually("the exits were taken back", are_all_up)
        self.ledger.faults["exit death"] += len(victims)
