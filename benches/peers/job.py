"""What a library is to fetch from one site, and what it got."""

import itertools
from dataclasses import dataclass

OUTSTANDING = 8  # URLs of each job that a library has been given and has not finished
NUMBERS = itertools.count()


@dataclass
class Job:
    url: str  # with {} for a page's number
    headers: dict[str, str]
    pages: int = 0
    leaked: int = 0

    def next_url(self) -> str:
        return self.url.format(next(NUMBERS))

    def record(self, status: int | None) -> None:
        """Takes the outcome after the library's own retries. None is no response."""
        if status == 200:
            self.pages += 1
        else:
            self.leaked += 1
