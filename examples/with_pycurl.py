import sys

import pycurl  # type: ignore[import-untyped]

curl = pycurl.Curl()
for url in sys.argv[1:]:
    curl.setopt(pycurl.URL, url)
    curl.perform_rb()
    print(curl.getinfo(pycurl.RESPONSE_CODE), url)
