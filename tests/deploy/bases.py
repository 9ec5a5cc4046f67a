"""Stand-ins for the public base images, made from Debian's packages and the local Rust toolchain."""

import shutil
import tempfile
from pathlib import Path

from containers import ROOT, run

LABEL = "politeproxy-test"
PATH = "ENV PATH=/usr/local/cargo/bin:/usr/local/bin:/usr/bin:/bin"


def unpack(root, *packages, suite="bookworm"):
    """Unpacks packages and what they depend on. No maintainer script runs."""
    run("mmdebstrap", "--variant=extract", f"--include={','.join(packages)}", suite, root)
    for folder in ("var/cache/apt", "var/lib/apt", "usr/share/doc", "usr/share/man", "usr/share/locale"):
        shutil.rmtree(root / folder, ignore_errors=True)
    (root / "tmp").mkdir(exist_ok=True)
    (root / "tmp").chmod(0o1777)


def rust(root):
    """Like rust:slim. It holds the crates too, so that the build needs no network."""
    unpack(root, "coreutils", "dash", "gcc", "libc6-dev")
    (root / "usr/bin/cc").symlink_to("gcc")
    toolchain, home = Path(run("rustc", "--print", "sysroot")), root / "usr/local/cargo"
    shutil.copytree(toolchain / "lib", home / "lib", symlinks=True)
    (home / "bin").mkdir()
    for name in ("cargo", "rustc"):
        shutil.copy(toolchain / "bin" / name, home / "bin")
    run("cargo", "vendor", "--locked", root / "vendor", cwd=ROOT)
    (home / "config.toml").write_text('[source]\ncrates-io.replace-with = "local"\nlocal.directory = "/vendor"\n')
    return ["ENV CARGO_HOME=/usr/local/cargo"]


def runtime(root):
    """Like distroless/cc: glibc, libgcc, the public roots, and no shell."""
    unpack(root, "libc6", "libgcc-s1", suite="trixie")
    # Binaries name their loader under these, and Debian 13's packages put everything in /usr.
    for folder in (root / "usr").glob("lib*"):
        if not (root / folder.name).exists():
            (root / folder.name).symlink_to(folder.relative_to(root))
    with tempfile.TemporaryDirectory() as folder:
        unpack(other := Path(folder) / "root", "ca-certificates", suite="trixie")
        roots = b"".join(path.read_bytes() for path in sorted(other.glob("usr/share/ca-certificates/mozilla/*.crt")))
    (root / "etc/ssl/certs").mkdir(parents=True)
    (root / "etc/ssl/certs/ca-certificates.crt").write_bytes(roots)
    return []


def python(root):
    """Like python:slim."""
    unpack(root, "python3")
    return []


def prometheus(root):
    """Like prom/prometheus: the same user, entry point and data directory."""
    unpack(root, "prometheus")
    (root / "prometheus").mkdir()
    shutil.chown(root / "prometheus", 65534, 65534)
    return ["USER 65534:65534", "WORKDIR /prometheus", 'ENTRYPOINT ["prometheus"]']


def redis(root):
    """Like redis:alpine."""
    unpack(root, "redis-server")
    return []


def systemd(root):
    """A machine that systemd runs."""
    unpack(root, "systemd", "base-passwd", "coreutils", "dash", "mount", "procps", "curl")
    for name in ("passwd", "group"):
        shutil.copy(root / f"usr/share/base-passwd/{name}.master", root / "etc" / name)
    return ["ENV container=docker"]


def make(recipe, tag):
    with tempfile.TemporaryDirectory() as folder:
        root, archive = Path(folder) / "root", Path(folder) / "root.tar"
        changes = [PATH, f"LABEL {LABEL}={tag}", *recipe(root)]
        run("tar", "--create", "--numeric-owner", "--file", archive, "--directory", root, ".")
        run("docker", "import", *(f"--change={change}" for change in changes), archive, tag)
