"""The proxy under test, through all its lives."""

import asyncio
import json
import os
from pathlib import Path

from clock import faked_clock, forget_faked_clock
from lab import BINARY, Politeproxy, hung_lookups, program
from ledger import eventually
from sites import FAULTY, POOLED, RESTING, STEADY

CLIENT_TIMEOUT = 3

# Two files for the writer and for each of 8 readers, and one that they share.
MAX_CACHE_DESCRIPTORS = 2 * (1 + 8) + 1


class Daemon(Politeproxy):
    def __init__(self, folder, sites, exits):
        self.state, self.settings_file, self.clock_file = folder / "state", folder / "settings.toml", folder / "clock"
        self.log_file, self.sites, self.exit_urls = folder / "daemon.log", sites, [exit.url for exit in exits]
        self.lines, self.process, self.lives_ended, self.is_open = [], None, 0, asyncio.Event()
        self.settings_file.write_text(self.settings())
        self.set_clock(0)
        self.resolver, self.is_log_read = hung_lookups(folder), asyncio.Event()
        self.is_log_read.set()

    def settings(self, rate=200):
        return f"""
            client_timeout = {CLIENT_TIMEOUT}
            cache_size = "2MiB"
            log.access = true
            tls.extra_roots = ["{self.sites.certificate}"]
            pools = [{{ name = "exits", proxies = {self.exit_urls} }}]
            hosts = [
                {{ match = {STEADY}, max_wait = 60, response_timeout = 60, connect_timeout = 60 }},
                {{ match = {FAULTY[::4]}, adaptive = true }},
                {{ match = {STEADY[::2] + FAULTY[::3]}, cache_store = "disk" }},
                {{ match = {POOLED}, pool = "exits", response_timeout = 60, connect_timeout = 60 }},
                {{ match = ["{RESTING}"], fail_fast = true, max_wait = 60, response_timeout = 60 }},
            ]
            [defaults]
            adaptive = false
            start_rate = {rate}
            max_rate = {rate}
            start_concurrency = 8
            max_attempts = 3
            max_wait = 2
            response_timeout = 1
        """

    async def start(self):
        environment = faked_clock(FAKETIME_TIMESTAMP_FILE=str(self.clock_file), FAKETIME_CACHE_DURATION="1")
        environment["LD_PRELOAD"] += f":{self.resolver}"
        # Root would write to a read-only directory.
        unprivileged = [program("setpriv"), "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
        flags = "--listen 127.8.0.1:0 --admin 127.8.0.1:0 --log-format json".split()
        command = [BINARY, "serve", "--config", self.settings_file, "--state-dir", self.state, *flags]
        since = len(self.lines)
        # Into a pipe, which a limit on the size of files does not touch.
        self.process = await asyncio.create_subprocess_exec(
            *(unprivileged if os.geteuid() == 0 else []), *command, env=environment, stderr=asyncio.subprocess.PIPE
        )
        self.logging = asyncio.create_task(self.follow_log())
        ready = json.loads(await self.logs('"ready"', since))
        host, port = ready["listen"].split(":")
        self.address, self.admin, self.bundle = (host, int(port)), ready["admin"], ready["ca_bundle"]
        self.descriptors_at_start = self.descriptors()
        self.is_open.set()

    async def follow_log(self):
        with self.log_file.open("a", buffering=1) as log:
            async for line in self.process.stderr:
                await self.is_log_read.wait()
                if b'"access"' not in line:
                    self.lines.append(line.decode())
                    log.write(self.lines[-1])

    async def logs(self, text, since):
        def find():
            found = [line for line in self.lines[since:] if text in line]
            assert found or not self.logging.done(), f"it ended with {self.process.returncode}: {self.lines[-3:]}"
            return found

        await eventually(f"the log said {text}", find)
        return find()[0]

    async def end(self, signal):
        self.is_open.clear()
        self.lives_ended += 1
        assert self.process.returncode is None, f"it ended by itself: {self.lines[-3:]}"
        self.process.send_signal(signal)
        await self.logging
        forget_faked_clock(self.process.pid)
        return await self.process.wait()

    def set_clock(self, offset):
        draft = self.clock_file.with_suffix(".new")
        draft.write_text(f"{offset:+}\n")
        draft.replace(self.clock_file)

    def descriptors(self):
        """Without those of the disk cache, which opens more as it needs them and has a bound of its own."""
        names = self.open_files().splitlines()
        of_cache = sum(name.startswith("pages.sqlite") for name in names)
        assert of_cache <= MAX_CACHE_DESCRIPTORS, names
        return len(names) - of_cache

    def threads(self):
        return len(os.listdir(f"/proc/{self.process.pid}/task"))

    def open_files(self):
        """What each descriptor is; for a TCP socket, its line in the kernel's table."""
        process = Path(f"/proc/{self.process.pid}")
        sockets = {f"socket:[{line.split()[9]}]": line for line in (process / "net/tcp").read_text().splitlines()}
        names = [os.path.basename(os.path.realpath(link)) for link in (process / "fd").iterdir()]
        return "\n".join(sockets.get(name, name) for name in names)

    def mebibytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("RssAnon:")[1].split()[0]) / 1024

    async def api(self, path):
        return json.loads(await asyncio.to_thread(self.get, f"/api/{path}"))

    async def is_idle(self):
        gauges = [("host_queued", "host"), ("host_in_flight", "host"), ("pool_in_flight", "pool")]
        return all([set((await asyncio.to_thread(self.metric, *gauge)).values()) == {0} for gauge in gauges])
