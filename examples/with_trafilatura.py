import sys

from trafilatura.downloads import fetch_response

for url in sys.argv[1:]:
    response = fetch_response(url)
    print(response and response.status, url)
