"""The unit, under a real systemd in a container that has no network."""

import os

import bases
from containers import ROOT, attempt, eventually, run, unique_name

UNIT = ROOT / "deploy/politeproxy.service"
BINARY = os.environ.get("PROXY_BINARY", ROOT / "target/debug/politeproxy")
BOOT = "mount -t tmpfs none /sys/fs/cgroup && exec /lib/systemd/systemd --unit=test.target"


def test_systemd_rates_its_exposure_as_low():
    run("systemd-analyze", "security", "--offline=true", "--threshold=20", UNIT)


def test_it_paces_another_users_crawl_and_reloads_and_keeps_its_ca_over_a_restart(docker, tmp_path):
    image, machine = unique_name(), unique_name()
    docker.cleanup.callback(attempt, "docker", "rmi", image)
    bases.make(bases.systemd, image)
    files = {
        "systemd/system/test.target": "[Unit]\nDefaultDependencies=no\nWants=systemd-journald.service\n",
        # A container has no devices or disks to wait for.
        "systemd/system/politeproxy.service.d/test.conf": "[Unit]\nDefaultDependencies=no\n",
        "systemd/system/politeproxy.service": UNIT.read_text(),
        "politeproxy/environment": "POLITEPROXY_ACCESS__ADMIN_TOKEN=a-long-random-secret\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    flags = ["--network=none", "--cap-add=SYS_ADMIN", "--cgroupns=private", "--tmpfs=/run"]
    flags += [f"--volume={BINARY}:/usr/local/bin/politeproxy:ro"]
    flags += [f"--volume={tmp_path / name}:/etc/{name}:ro" for name in files]
    docker.cleanup.callback(attempt, "docker", "rm", "--force", machine)
    run("docker", "run", "--detach", "--pull=never", f"--name={machine}", *flags, image, "sh", "-c", BOOT)

    def inside(command, user="root"):
        return attempt("docker", "exec", f"--user={user}", machine, "sh", "-c", command)

    def journal():
        return inside("journalctl --unit politeproxy").stdout

    eventually(lambda: inside("systemctl start politeproxy").returncode == 0)
    eventually(lambda: "ready" in journal())
    ca = inside("cat /run/politeproxy/ca.pem", "nobody").stdout
    assert "BEGIN CERTIFICATE" in ca
    assert inside("cat /var/lib/politeproxy/ca-key.pem", "nobody").returncode != 0

    run("docker", "exec", "--detach", machine, "politeproxy", "demo", "--site")
    crawl = f"{files['politeproxy/environment'].strip()} politeproxy run --state-dir /tmp/own --"
    crawl += " curl --fail --silent --retry 5 --retry-all-errors 'http://127.0.0.1:4292/books/[1-3]'"
    result = inside(crawl, "nobody")
    assert result.returncode == 0 and "using the running daemon" in result.stderr, result.stderr

    assert inside("systemctl reload politeproxy").returncode == 0
    eventually(lambda: "settings reloaded" in journal())
    assert inside("systemctl restart politeproxy").returncode == 0
    eventually(lambda: journal().count("ready") == 2)
    assert inside("cat /run/politeproxy/ca.pem").stdout == ca
    assert "stopped" in journal() and "cannot" not in journal(), journal()
