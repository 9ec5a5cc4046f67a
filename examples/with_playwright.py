import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import unquote, urlsplit

from playwright.sync_api import sync_playwright

proxy = urlsplit(os.environ["https_proxy"])

with tempfile.TemporaryDirectory() as home, sync_playwright() as playwright:
    # Chromium trusts the NSS database in its HOME. The bundle's first certificate is the proxy's CA.
    database = Path(home, ".pki/nssdb")
    database.mkdir(parents=True)
    certutil = ["certutil", "-d", f"sql:{database}"]
    subprocess.run([*certutil, "-N", "--empty-password"], check=True)
    subprocess.run([*certutil, "-A", "-n", "politeproxy", "-t", "C,,", "-i", os.environ["SSL_CERT_FILE"]], check=True)

    browser = playwright.chromium.launch(
        executable_path=shutil.which("chromium"),
        env={**os.environ, "HOME": home},
        # The browser's own background requests get no proxy and no DNS, so they go nowhere.
        args=["--no-proxy-server", f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {proxy.hostname}"],
    )
    context = browser.new_context(
        proxy={
            "server": proxy.geturl(),
            "username": unquote(proxy.username or ""),
            "password": unquote(proxy.password or ""),
            "bypass": "<-loopback>",
        }
    )
    context.set_default_timeout(600_000)
    page = context.new_page()
    page.on("response", lambda response: print(response.status, response.url))
    for url in sys.argv[1:]:
        page.goto(url)
    browser.close()
