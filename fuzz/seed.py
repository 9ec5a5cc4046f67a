"""Fills each target's corpus with the cases in tests/data, or with a few examples."""

import base64
import gzip
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent


def cases(name: str) -> list[Any]:
    return [json.loads(line) for line in (HERE.parent / "tests/data" / name).read_text().splitlines()]


def as_der(pem: str) -> bytes:
    return b"".join(base64.b64decode(body) for body in pem.split("-----")[2::4])


CERTIFICATES = [path.read_text() for path in sorted((HERE.parent / "tests/data/certificates").glob("*.pem"))]

SAVED = json.loads((HERE.parent / "tests/data/released/state/hosts.json").read_text())
MANUAL = "".join(path.read_text() for path in sorted((HERE.parent / "docs").rglob("*.md")))


def as_page(case: Any) -> str:
    body = case["body"]
    kind, text = ("text/html", body) if isinstance(body, str) else ("application/json", json.dumps(body))
    return f"{case['status']}\ncontent-type: {kind}\n\n{text}"


SEEDS: dict[str, Sequence[str | bytes]] = {
    "certificate": [*CERTIFICATES, *map(as_der, CERTIFICATES)],
    "signal": [
        "\n".join([str(case["status"]), *(": ".join(field) for field in case["headers"])])
        for case in cases("signals.jsonl")
    ],
    "robots": ["\n".join([case["agent"], case["path"], case["robots"]]) for case in cases("robots.jsonl")],
    "exit_list": [
        "socks5h://u:hunter2%40@[2001:db8::1]:1080 weight=3\nhttps://a.test/\n",
        "My proxies\nuser:pass:host:port\nu:hunter2:a.test:1 # mine\n192.0.2.1:80@u:hunter2\n",
        'sep=;\nhost;port;user;password;type;weight\na.test;1.0;u;"hunter2;""";HTTP(S);2\n',
        "a.test\t1\tu\thunter2\nSOCKS5,b.test,2\na.test:3, b.test:4\n",
    ],
    "page": [
        *(as_page(case) for case in cases("bodies.jsonl") if "body" in case),
        b"200\ncontent-encoding: gzip\ncontent-type: text/html; charset=gbk\n\n"
        + gzip.compress(b"<title>Just a moment"),
        "200\ncontent-encoding: br\ncontent-encoding: zstd\ncontent-encoding: deflate\n\n",
        "302\nlocation: /login?next=%2Fa%2Fb\nset-cookie: a=b; Max-Age=5; Expires=Fri, 25 Dec 2026 10:00:00 GMT",
        '200\ncontent-usage: train-ai=n\ncontent-signal: ai-train=no\ncache-control: max-age=5\n\n{"access_token":"a"}',
    ],
    "request": [
        "api/v1/../%61;jsessionid=1?api_key=sk_9f8e7d6c&next=https%3A%2F%2Fa%3Ftoken%3Db\nauthorization: Bearer a",
        "a\nrange: bytes=5-9\ncookie: a=b; c\nreferer: http://u:p@a/?key=1\nuser-agent: a (b)\ncache-control: no-cache",
    ],
    "exit_reply": [
        b"\x05\x02\x01\x00\x05\x00\x00\x03\x01a\x00\x50",
        'HTTP/1.1 502 No\r\nProxy-Status: a; error="dns_error"\r\nX-Squid-Error: ERR_DNS_FAIL 0\r\n\r\n',
        b"\x16\x03\x01\x00\x2a\x02\x00\x00\x26\x03\x01" + bytes(32) + b"\x00\x00\x2f\x00",
    ],
    "record": [json.dumps(record) for record in SAVED["budgets"].values()],
    "settings": re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL),
    "values": ["0.2", "30/min", "5 / 10s", "1e3", "500ms", "1h 30m 2.5s", "18446744073709551615s 1ns", "1.5GiB", "2GB"],
    "target": ["Example.COM.", "u:p@bücher.example:8443", "xn--bcher-kva.a", "0x7f.1:80", "[::ffff:1.2.3.4]:443"],
    "response": [
        "HTTP/1.1 103 a\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2, 2\r\nA : b\r\n c\r\n\r\nok",
        "HTTP/1.1 404 No\r\ntransfer-encoding: chunked\r\n\r\n2;a=b\r\nok\r\n0\r\nA: b\r\n\r\n",
        "HTTP/1.0 200\nConnection: keep-alive\n\nall of it",
    ],
    "head": [
        "GET http://a.test/?q=<é> HTTP/1.1\r\nHost: a.test\r\nUpgrade: websocket\r\n\r\n",
        "POST / HTTP/1.0\r\nContent-Length: 4\r\ncontent-length: 4\r\n\r\nbodyGET /",
        "PUT /a HTTP/1.1\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        "\r\nCONNECT [::1]:443 HTTP/1.1\nConnection: close\n\n",
    ],
}

for target, seeds in SEEDS.items():
    corpus = HERE / "corpus" / target
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed.encode() if isinstance(seed, str) else seed)
