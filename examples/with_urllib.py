import sys
from urllib.request import urlopen

for url in sys.argv[1:]:
    with urlopen(url, timeout=30) as response:
        print(response.status, url)
