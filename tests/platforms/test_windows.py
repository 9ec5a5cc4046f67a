import ctypes
import os
import ssl
import sys

import pytest
import trustme
from bench import BINARY, IS_WINDOWS

pytestmark = pytest.mark.skipif(not IS_WINDOWS, reason="it is for Windows")
only_in_ci = pytest.mark.skipif("CI" not in os.environ, reason="it changes the user's settings")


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


@only_in_ci
def test_requests_go_on_through_the_proxy_of_the_systems_settings(bench):
    import winreg

    site, office_proxy = bench.site(scheme="http"), bench.site(scheme="http")
    office_proxy.answer = lambda url: (404 if "robots" in url else 200, {}, b"from the office")
    place = r"Software\Microsoft\Windows\CurrentVersion\Internet Settings"
    key = bench.cleanup.enter_context(winreg.CreateKey(winreg.HKEY_CURRENT_USER, place))
    winreg.SetValueEx(key, "ProxyServer", 0, winreg.REG_SZ, office_proxy.url.removeprefix("http://"))
    winreg.SetValueEx(key, "ProxyEnable", 0, winreg.REG_DWORD, 1)
    bench.cleanup.callback(winreg.SetValueEx, key, "ProxyEnable", 0, winreg.REG_DWORD, 0)

    script = f"""
import requests
assert requests.get("http://site.test/").text == "from the office"
assert requests.get("{site.url}/local").text == "/local"
"""
    assert "from the system's settings" in bench.finish(BINARY, "run", "--", sys.executable, "-c", script)
