import shutil
import sys

from selenium import webdriver

STATUS = "return performance.getEntriesByType('navigation')[0].responseStatus"

options = webdriver.ChromeOptions()
options.add_argument("--headless=new")
options.add_argument("--no-sandbox")
with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
    for url in sys.argv[1:]:
        driver.get(url)
        print(driver.execute_script(STATUS), url)
