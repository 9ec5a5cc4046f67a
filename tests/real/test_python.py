"""`politeproxy.start()`, each time in a Python of its own."""

import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from lab import Nginx, Politeproxy, Tinyproxy, eventually, python_environment


def python(lab, code, **variables):
    command = [sys.executable, "-W", "error", "-c", "import os, politeproxy\n" + textwrap.dedent(code)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = subprocess.Popen(command, env=python_environment(lab) | variables, start_new_session=True, **pipes)
    lab.processes.append(process)
    return process


def output(lab, code, **variables):
    stdout, stderr = python(lab, code, **variables).communicate(timeout=90)
    assert stderr == ""
    return stdout.splitlines()


def is_alive(pid):
    status = Path(f"/proc/{pid}/status")
    return status.exists() and "zombie" not in status.read_text()


def test_requests_in_the_block_are_paced_and_the_variables_come_back(lab):
    site = Nginx(lab, 5, burst=1)
    code = f"""
        import requests
        before = dict(os.environ)
        with politeproxy.start(start_rate=50, max_rate=50, block_text=["Are you human"]) as proxy:
            print(*{{requests.get("{site.url("https")}/" + str(page)).status_code for page in range(10)}})
            assert os.environ["HTTPS_PROXY"] == proxy.url and os.environ["REQUESTS_CA_BUNDLE"] == proxy.ca_bundle
        assert os.environ == before
        print(*proxy.summary.splitlines()[1].split()[:3])
    """
    assert output(lab, code, POLITEPROXY_TLS__EXTRA_ROOTS=str(site.certificate)) == ["200", "localhost 10 0"]
    assert any(status == "429" for _, status, _ in site.requests())


@pytest.mark.parametrize(
    ("call", "cause"),
    [("max_rat=5", "did you mean `max_rate`"), ("max_rate='fast'", "the keyword `max_rate`"), ("config='no'", "no:")],
)
def test_a_wrong_keyword_is_named(lab, call, cause):
    code = (
        f"try: politeproxy.start({call})\nexcept politeproxy.Error as error: print(error, 'https_proxy' in os.environ)"
    )
    [message] = output(lab, code)
    assert cause in message and message.endswith("False")


def test_proxies_can_stop_in_any_order_and_a_forked_child_stops_none(lab):
    code = """
        import sys, urllib.request
        first, second = politeproxy.start(), politeproxy.start()
        if os.fork() == 0:
            sys.exit()
        os.wait()
        first.stop(), first.stop()
        print(os.environ["http_proxy"] == second.url, urllib.request.urlopen("http://politeproxy.invalid/").status)
        second.stop()
        print("http_proxy" in os.environ)
    """
    assert output(lab, "import warnings; warnings.simplefilter('ignore')\n" + textwrap.dedent(code)) == [
        "True 200",
        "False",
    ]


def test_ctrl_c_spares_the_proxy_as_a_notebook_needs_and_killing_python_ends_it(lab):
    code = """
        import asyncio, time, urllib.request
        async def cell():
            return await asyncio.to_thread(politeproxy.start)
        proxy = asyncio.run(cell())
        try:
            print(proxy._process.pid, flush=True)
            time.sleep(60)
        except KeyboardInterrupt:
            time.sleep(0.5)
            print(urllib.request.urlopen("http://politeproxy.invalid/").status, flush=True)
            time.sleep(60)
    """
    process = python(lab, code)
    daemon = int(process.stdout.readline())
    os.killpg(process.pid, signal.SIGINT)
    assert process.stdout.readline() == "200\n" and is_alive(daemon)
    process.kill()
    eventually(lambda: not is_alive(daemon))


def test_a_running_daemon_is_used_unless_there_are_keywords(lab):
    daemon = Politeproxy(lab, "")
    code = "print(politeproxy.start().status_page, politeproxy.start(max_rate=1).status_page)"
    plain, private = output(lab, code, POLITEPROXY_ADMIN=daemon.admin)[0].split()
    assert plain == f"http://{daemon.admin}/" != private and daemon.get("/readyz")


def test_each_proxy_that_is_started_goes_on_through_the_users_own(lab):
    site, theirs = Nginx(lab, 100, burst=100), Tinyproxy(lab)
    code = f"""
        import requests
        for page in ("first", "second"):
            politeproxy.start(robots="ignore")
            print(requests.get("{site.url("http")}/" + page).text)
    """
    assert output(lab, code, HTTP_PROXY=theirs.url) == ["/first", "/second"]
    assert "/first" in theirs.log.read_text() and "/second" in theirs.log.read_text()


def test_a_proxy_that_the_user_sets_after_ours_is_kept_by_the_next(lab):
    site, theirs = Nginx(lab, 100, burst=100), Tinyproxy(lab)
    code = f"""
        import requests
        politeproxy.start()
        os.environ["http_proxy"] = "{theirs.url}"
        politeproxy.start(robots="ignore")
        print(requests.get("{site.url("http")}/page").text)
    """
    assert output(lab, code) == ["/page"] and "/page" in theirs.log.read_text()


def test_clients_that_were_imported_before_are_routed_inside_the_block_alone(lab):
    site = Nginx(lab, 100, burst=100)
    code = f"""
        import aiohttp, asyncio, certifi, urllib3
        async def get(url):
            async with aiohttp.ClientSession() as session, session.get(url) as response:
                return response.headers
        def show(url):
            answers = (asyncio.run(get(url)), urllib3.request("GET", url).headers)
            print(*("Politeproxy-Request-Id" in fields for fields in answers), certifi.where() == before)
        before = certifi.where()
        with politeproxy.start():
            show("{site.url("https")}/")
        show("{site.url("http")}/")
    """
    lines = output(lab, code, POLITEPROXY_TLS__EXTRA_ROOTS=str(site.certificate))
    assert lines == ["True True False", "False False True"]


def test_the_workers_of_a_fork_server_have_the_proxy_that_is_running_now(lab):
    site = Nginx(lab, 100, burst=100)
    script = f"""
        import multiprocessing, politeproxy, urllib3
        def get():
            return "Politeproxy-Request-Id" in urllib3.request("GET", "{site.url("http")}/").headers
        def show():
            with multiprocessing.get_context("forkserver").Pool(1) as pool:
                print(pool.apply(get))
        if __name__ == "__main__":
            show()
            with politeproxy.start():
                show()
            show()
    """
    path = lab.write("workers.py", textwrap.dedent(script))
    assert output(lab, f"import sys; os.execv(sys.executable, [sys.executable, '{path}'])") == [
        "False",
        "True",
        "False",
    ]
