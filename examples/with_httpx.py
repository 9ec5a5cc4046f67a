import sys

import httpx

with httpx.Client(headers={"User-Agent": "TideBot/1.0"}, transport=httpx.HTTPTransport(retries=3)) as client:
    for url in sys.argv[1:]:
        print(client.get(url).status_code, url)
