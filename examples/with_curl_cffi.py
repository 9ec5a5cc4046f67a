import sys

from curl_cffi import requests

for url in sys.argv[1:]:
    print(requests.get(url).status_code, url)
