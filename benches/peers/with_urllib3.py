"""Plain retries: requests with urllib3's `Retry`, and a thread for each outstanding URL."""

import threading

import requests
from job import OUTSTANDING, Job
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

RETRY = Retry(
    total=5,
    status_forcelist=[429, 500, 502, 503, 504],
    backoff_factor=1,
    backoff_max=60,
    backoff_jitter=1,
    raise_on_status=False,
)


def crawl(jobs: list[Job]) -> None:
    threads = [threading.Thread(target=work, args=[job]) for job in jobs * OUTSTANDING]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def work(job: Job) -> None:
    session = requests.Session()
    session.trust_env = False
    session.mount("http://", HTTPAdapter(max_retries=RETRY))
    while True:
        try:
            job.record(session.get(job.next_url(), headers=job.headers).status_code)
        except requests.RequestException:
            job.record(None)
