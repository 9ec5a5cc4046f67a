import sys

import urllib3

with urllib3.PoolManager(headers={"User-Agent": "TideBot/1.0"}, timeout=5, retries=False) as pool:
    for url in sys.argv[1:]:
        print(pool.request("GET", url).status, url)
