"""Sites with old TLS and old certificates, which only OpenSSL can play."""

import shlex
import subprocess
import sys

from lab import BINARY, Politeproxy, Tinyproxy, certify, free_port, program

EC = "-newkey ec -pkeyopt ec_paramgen_curve:P-256"
ANY = "@SECLEVEL=0"
UNPACED = "[defaults]\nstart_rate = 1000\nmax_rate = 1000\n"
PAGE = "</HTML>"


def openssl(lab, *commands):
    for command in commands:
        subprocess.run([program("openssl"), *shlex.split(command)], cwd=lab.folder, check=True, capture_output=True)


def self_signed(lab, name, key=EC, subject="localhost"):
    openssl(lab, f"req -x509 {key} -nodes -days 2 -subj /CN={subject} -keyout {name}.key -out {name}.pem")


def sign(lab, name, signer, subject="localhost"):
    """It is X.509 v1, unless `signer` adds extensions."""
    request = f"req -new {EC} -nodes -subj /CN={subject} -keyout {name}.key -out {name}.csr"
    openssl(lab, request, f"x509 -req -days 2 -in {name}.csr -out {name}.pem {signer}")


def issue(lab, name, signer, options=""):
    lab.write("leaf.cnf", "basicConstraints=CA:FALSE\nsubjectAltName=DNS:localhost\n")
    sign(lab, name, f"-CA {signer}.pem -CAkey {signer}.key -extfile leaf.cnf {options}", name)


def serve(lab, name, options=f"-cipher DEFAULT:{ANY}"):
    port = free_port()
    flags = f"s_server -www -accept 127.0.0.1:{port} -cert {name}.pem -key {name}.key {options}"
    lab.start(f"site-{port}", [program("openssl"), *flags.split()], port)
    return f"https://localhost:{port}"


def curl(proxy, url, *flags):
    command = [program("curl"), "-sS", "-m", "20", "--tlsv1.0", "--ciphers", f"ALL:{ANY}", *flags, url]
    done = subprocess.run(command, env=proxy.environment(), capture_output=True, text=True, check=False)
    return done.stdout + done.stderr


def test_old_certificates_that_the_user_named_are_trusted_in_any_saved_form(lab):
    sign(lab, "own", "-key own.key")
    sign(lab, "root", "-key root.key", "'Our Root'")
    self_signed(lab, "own-sha1", f"{EC} -sha1")
    sign(lab, "pinned", "-CA root.pem -CAkey root.key -sha1")
    issue(lab, "under-root", "root")
    openssl(
        lab,
        "x509 -in own.pem -addtrust serverAuth -out own.trusted",
        "crl2pkcs7 -nocrl -certfile root.pem -out root.p7b",
        "crl2pkcs7 -nocrl -certfile pinned.pem -certfile own-sha1.pem -outform der -out rest.p7c",
    )
    proxy = Politeproxy(lab, f"{UNPACED}[tls]\nextra_roots = ['own.trusted', 'root.p7b', 'rest.p7c']")
    for name in ("own", "own-sha1", "pinned", "under-root"):
        for version in ("-tls1_2", "-tls1_3"):
            assert PAGE in curl(proxy, serve(lab, name, f"{version} -cipher DEFAULT:{ANY}")), (name, version)
    assert "tunnelled" not in proxy.log.read_text()


def test_what_no_ca_can_vouch_for_is_refused_by_its_cause_and_cure(lab):
    self_signed(lab, "root", subject="root")
    self_signed(lab, "short", "-newkey rsa:1024", "short")
    self_signed(lab, "printer", subject="printer.localhost")
    sign(lab, "old-printer", "-key old-printer.key", "old-printer")
    sign(lab, "version-1", "-CA root.pem -CAkey root.key")
    issue(lab, "sha1", "root", "-sha1")
    signers = ["root", "short", "printer", "old-printer"]
    for signer in signers[1:]:
        issue(lab, f"under-{signer}", signer)
    proxy = Politeproxy(lab, f"{UNPACED}[tls]\nextra_roots = {[f'{signer}.pem' for signer in signers]}")
    for name, cause in [
        ("version-1", "X.509 v1"),
        ("sha1", "such as SHA-1"),
        ("under-short", "too short a key"),
        ("under-printer", "a site's own certificate"),
        ("under-old-printer", "a site's own certificate"),
    ]:
        said = curl(proxy, serve(lab, name))
        assert cause in said and "add that very certificate" in said, name


def test_a_sites_own_key_cannot_pose_as_another_site_in_a_tunnel(lab):
    self_signed(lab, "printer", subject="printer.localhost")
    issue(lab, "forged", "printer")
    proxy = Politeproxy(lab, f"{UNPACED}[tls]\nextra_roots = ['printer.pem']")
    url = serve(lab, "forged", "-tls1_2 -cipher ECDHE-ECDSA-AES128-SHA")
    assert "SSL certificate problem" in curl(proxy, url, "-L")
    assert "tunnelled automatically" in proxy.log.read_text()


def test_curl_reaches_old_tls_by_a_redirect_or_on_its_second_try(lab):
    certify(lab)
    self_signed(lab, "short", "-newkey rsa:2047 -addext basicConstraints=CA:FALSE", "localhost/O=short")
    proxy = Politeproxy(lab, f"{UNPACED}[tls]\nextra_roots = ['site.pem', 'short.pem']")
    suites = ("ECDHE-RSA-AES128-SHA", "AES128-GCM-SHA256")
    urls = [serve(lab, "site", f"-tls1_2 -cipher {suite}") for suite in suites]
    urls += [serve(lab, "site", f"{version} -cipher DEFAULT:{ANY}") for version in ("-tls1", "-tls1_1")]
    urls += [serve(lab, "short"), serve(lab, "site", "-tls1_2") + "/reneg"]
    for url in urls[::2]:
        assert PAGE in curl(proxy, url, "-L"), url
    for url in urls[1::2]:
        assert "tunnelled from now on" in curl(proxy, url), url
        assert PAGE in curl(proxy, url), url


def test_requests_and_urllib_reach_old_tls_at_once_and_the_summary_says_how(lab):
    certify(lab)
    first, second = (serve(lab, "site", "-tls1_2 -cipher ECDHE-RSA-AES256-SHA384") for _ in range(2))
    scraper = f"""
import requests, urllib.request
print(requests.get("{first}/a").text, urllib.request.urlopen("{second}/b").read().decode())
"""
    settings = lab.write("run.toml", f"{UNPACED}[tls]\nextra_roots = ['site.pem']")
    flags = f"--config {settings} --state-dir {lab.folder / 'state'} --admin 127.0.0.1:{free_port()}"
    command = [BINARY, "run", *flags.split(), "--", sys.executable, "-c", scraper]
    done = subprocess.run(command, env={}, capture_output=True, text=True, timeout=60, check=False)
    assert done.stdout.count(PAGE) == 2, done.stderr
    assert "tunnelled automatically for old-tls" in done.stderr


def test_an_inherited_proxy_keeps_its_automatic_tunnels(lab):
    certify(lab)
    upstream = Tinyproxy(lab)
    url = serve(lab, "site", "-tls1_2 -cipher ECDHE-RSA-AES256-SHA384")
    settings = lab.write("run.toml", f"{UNPACED}[tls]\nextra_roots = ['site.pem']")
    flags = f"--config {settings} --state-dir {lab.folder / 'state'} --admin 127.0.0.1:{free_port()}"
    command = [BINARY, "run", *flags.split(), "--", program("curl"), "-sSL", url]
    environment = {"HTTP_PROXY": upstream.url, "HTTPS_PROXY": upstream.url}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60, check=False)
    assert PAGE in done.stdout, done.stderr
    assert "$https_proxy" in (lab.folder / "state/tunnels.json").read_text()
