import sys
from urllib.request import urlopen

for url in sys.argv[1:]:
    with urlopen(url, timeout=240) as response:
        print(response.status, url)
