"""A WSGI site whose pages cost real CPU time: each compares two texts, as a wiki's history does."""

import difflib
import inspect
import random
import time
from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIEnvironment

LINES = inspect.getsource(difflib).splitlines()
PAGE_LINES = 1800


def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    if environ["PATH_INFO"] == "/robots.txt":
        start_response("404 Not Found", [("Content-Length", "0")])
        return []
    began = time.process_time()
    chance = random.Random(environ["PATH_INFO"])
    first = chance.randrange(len(LINES) - PAGE_LINES)
    old = LINES[first : first + PAGE_LINES]
    new = [line.replace("e", "a", 1) if chance.random() < 0.4 else line for line in old]
    body = difflib.HtmlDiff().make_file(old, new).encode()
    cost = str(time.process_time() - began)
    start_response("200 OK", [("Content-Type", "text/html"), ("Content-Length", str(len(body))), ("X-Cost", cost)])
    return [body]
