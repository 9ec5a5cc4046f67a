import sys

import requests

with requests.Session() as session:
    session.headers["User-Agent"] = "TideBot/1.0"
    for url in sys.argv[1:]:
        print(session.get(url, timeout=5).status_code, url)
