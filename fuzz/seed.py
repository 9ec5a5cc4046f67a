"""Fills each target's corpus with the cases in tests/data, or with a few examples."""

import base64
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent


def cases(name: str) -> list[Any]:
    return [json.loads(line) for line in (HERE.parent / "tests/data" / name).read_text().splitlines()]


def as_der(pem: str) -> bytes:
    return b"".join(base64.b64decode(body) for body in pem.split("-----")[2::4])


CERTIFICATES = [path.read_text() for path in sorted((HERE.parent / "tests/data/certificates").glob("*.pem"))]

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
