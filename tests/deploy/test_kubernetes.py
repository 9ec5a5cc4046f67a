"""deploy/kubernetes.yaml. There is no cluster: its containers run under Docker, sharing a network as in a pod."""

import pytest
import yaml
from containers import ROOT, attempt, eventually, logs, run, wait

MANIFEST = ROOT / "deploy/kubernetes.yaml"
POD = yaml.safe_load(MANIFEST.read_text())["spec"]["template"]["spec"]
[PROXY], [SCRAPER] = POD["initContainers"], POD["containers"]


@pytest.mark.parametrize("version", ["1.29", "1.37"])
def test_the_manifest_fits_the_schema(version):
    assert "passed" in run("kubernetes-validate", "--strict", "--kubernetes-version", version, MANIFEST)


def test_the_proxy_is_a_native_sidecar_and_alone_has_its_state():
    assert PROXY["restartPolicy"] == "Always"
    [export] = [mount["name"] for mount in PROXY["volumeMounts"] if mount["mountPath"] == "/shared"]
    assert [(mount["name"], mount["readOnly"]) for mount in SCRAPER["volumeMounts"]] == [(export, True)]


def test_its_containers_work_together(docker, images):
    volumes = {volume["name"]: docker.volume() for volume in POD["volumes"]}

    def flags(container):
        variables = [f"--env={one['name']}={one['value']}" for one in container["env"]]
        return variables + [f"--volume={volumes[one['name']]}:{one['mountPath']}" for one in container["volumeMounts"]]

    proxy = docker.start(images["PROXY_IMAGE"], *flags(PROXY))
    pod = f"container:{proxy}"
    site = docker.start(images["SCRAPER_IMAGE"], command=["python3", "-m", "http.server", "8080"], network=pod)

    def answers(address, port, path):
        code = f"import urllib.request; urllib.request.urlopen('http://{address}:{port}{path}')"
        return attempt("docker", "exec", site, "python3", "-c", code).returncode == 0

    # The kubelet probes the pod's own address, for which 127.0.0.2 stands in.
    ports = {port["name"]: port["containerPort"] for port in PROXY["ports"]}
    for probe in (PROXY["startupProbe"]["httpGet"], PROXY["livenessProbe"]["httpGet"]):
        eventually(lambda probe=probe: answers("127.0.0.2", ports[probe["port"]], probe["path"]))
    assert "listen=127.0.0.1:4290" in logs(proxy)
    eventually(lambda: answers("127.0.0.1", 8080, "/"))

    crawl = ["--env=START_URLS=http://127.0.0.1:8080/", "--env=PAGES=3"]
    scraper = docker.start(images["SCRAPER_IMAGE"], *flags(SCRAPER), *crawl, network=pod)
    assert wait(scraper) == 0, logs(scraper)
    assert logs(scraper).count("200 http://127.0.0.1:8080/") == 3
    assert "GET /robots.txt" in logs(site)
