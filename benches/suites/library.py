"""Has a scraping library crawl in place of the proxy and its scraper. benches/peers holds the other side."""

import asyncio
import json
import time
from pathlib import Path

from lab import ROOT, Failure, Workspace, enter_private_network

from suites.scraper import Tally, Target

PYTHON = ROOT / "target/peers/bin/python"
INSTALL = "python3 -m venv target/peers && target/peers/bin/pip install -r benches/peers/requirements.txt"
EXIT_ALLOWANCE = 60  # seconds; after that the library counts as hung


class Library:
    """Making one moves this process to a private network, so that nothing that the library does can leave."""

    def __init__(self, workspace: Workspace, name: str) -> None:
        if not PYTHON.exists():
            raise Failure(f"the peers are not installed; in {ROOT}, run: {INSTALL}")
        enter_private_network()
        self.workspace = workspace
        self.name = name

    async def scrape(self, targets: list[Target], seconds: float) -> list[Tally]:
        """One process takes every target, as one crawl would."""
        jobs = [{"url": f"http://{target.host}{target.job.path}", "headers": target.job.headers} for target in targets]
        file = self.workspace.write("jobs.json", json.dumps(jobs))
        command = [str(PYTHON), str(ROOT / "benches/peers/crawl.py"), self.name, str(seconds), file]
        process = self.workspace.start(self.name, command)
        # The sites share this event loop, so the wait must not block it.
        deadline = time.monotonic() + seconds + EXIT_ALLOWANCE
        while process.poll() is None and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        self.workspace.finish(self.name, process, timeout=0)
        return [Tally(job["pages"], job["leaked"]) for job in json.loads(Path(file).read_text())]
