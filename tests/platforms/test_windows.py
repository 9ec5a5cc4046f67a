import ctypes
import os
import ssl
import sys

import pytest
import trustme
from bench import BINARY, IS_WINDOWS

pytestmark = pytest.mark.skipif(not IS_WINDOWS, reason="it is for Windows")
only_in_ci = pytest.mark.skipif(os.environ.get("CI") != "true", reason="it changes the user's settings")


def test_a_batch_file_is_found_as_npm_is(bench):
    (bench.folder / "bin").mkdir()
    (bench.folder / "bin/crawl.cmd").write_text("@exit 5")
    bench.environment["PATH"] += f";{bench.folder / 'bin'}"
    bench.finish(BINARY, "run", "--", "crawl", status=5)


def test_env_speaks_powershell_and_the_bundle_has_the_public_roots(bench):
    bench.serve()
    assert f'$env:https_proxy = "http://{bench.environment["POLITEPROXY_LISTEN"]}"' in bench.finish(BINARY, "env")
    assert (bench.state / "ca-bundle.pem").read_text().count("BEGIN CERTIFICATE") > 100


def test_the_users_own_python_path_is_kept(bench):
    (bench.folder / "lib").mkdir()
    (bench.folder / "lib/mine.py").write_text("")
    bench.environment["PYTHONPATH"] = str(bench.folder / "lib")
    bench.finish(BINARY, "run", "--", sys.executable, "-c", "import mine, _politeproxy_hooks")


@only_in_ci
def test_an_intermediate_in_the_systems_store_is_no_root_of_the_clients_own(bench):
    der = ssl.PEM_cert_to_DER_cert(trustme.CA().create_child_ca().cert_pem.bytes().decode())
    assert ctypes.windll.crypt32.CertAddEncodedCertificateToSystemStoreW("CA", der, len(der))
    site = bench.site()
    script = f"import urllib.request; urllib.request.urlopen('{site.url}/page')"
    bench.serve()
    bench.finish(BINARY, "run", "--", sys.executable, "-c", script)
    assert bench.hosts()[0]["totals"]["delivered"] == 1


@pytest.fixture
def set_system_proxy(bench):
    import winreg

    place = r"Software\Microsoft\Windows\CurrentVersion\Internet Settings"
    key = bench.cleanup.enter_context(winreg.CreateKey(winreg.HKEY_CURRENT_USER, place))
    bench.cleanup.callback(winreg.SetValueEx, key, "ProxyEnable", 0, winreg.REG_DWORD, 0)

    def choose(servers, exceptions=""):
        winreg.SetValueEx(key, "ProxyServer", 0, winreg.REG_SZ, servers)
        winreg.SetValueEx(key, "ProxyOverride", 0, winreg.REG_SZ, exceptions)
        winreg.SetValueEx(key, "ProxyEnable", 0, winreg.REG_DWORD, 1)

    return choose


@only_in_ci
@pytest.mark.parametrize("servers", ["{}", "http={}; ftp=127.0.0.1:9"])
def test_requests_go_on_through_the_proxy_of_the_systems_settings(bench, set_system_proxy, servers):
    site, office_proxy = bench.site(scheme="http"), bench.site(scheme="http")
    office_proxy.answer = lambda url: (404 if "robots" in url else 200, {}, b"from the office")
    set_system_proxy(servers.format(office_proxy.url.removeprefix("http://")), "*.corp.test;10.*")
    script = f"""
import requests
assert requests.get("http://site.test/").text == "from the office"
assert requests.get("http://intranet/").text == "from the office"
assert requests.get("{site.url}/local").text == "/local"
"""
    assert "from the system's settings" in bench.finish(BINARY, "run", "--", sys.executable, "-c", script)


@only_in_ci
def test_the_systems_proxy_is_left_out_where_the_program_would_leave_it_out(bench, set_system_proxy):
    set_system_proxy("127.0.0.1:9")
    (bench.folder / "curl.cmd").write_text("@exit 0")
    assert "the system's settings" not in bench.finish(BINARY, "run", "--", str(bench.folder / "curl.cmd"))
    bench.environment["NO_PROXY"] = "corp.test"
    assert "the system's settings" not in bench.finish(BINARY, "run", "--", sys.executable, "-c", "pass")


@only_in_ci
def test_a_system_proxy_that_cannot_be_used_is_not_gone_round(bench, set_system_proxy):
    set_system_proxy("socks=127.0.0.1:9")
    assert "name it in ALL_PROXY" in bench.finish(BINARY, "run", "--", sys.executable, "-c", "pass", status=1)
