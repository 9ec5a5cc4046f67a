import shutil
import sys

from playwright.sync_api import sync_playwright

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium-headless-shell"))
    page = browser.new_page()
    page.on("response", lambda response: print(response.status, response.url))
    for url in sys.argv[1:]:
        page.goto(url)
    browser.close()
