import sys
from urllib.request import Request, urlopen

for url in sys.argv[1:]:
    with urlopen(Request(url, headers={"User-Agent": "TideBot/1.0"}), timeout=5) as response:
        print(response.status, url)
