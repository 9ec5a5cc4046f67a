import ctypes
import re
import subprocess
import sys

from bench import BINARY, IS_WINDOWS


def others_may_read(path):
    if not IS_WINDOWS:
        return bool(path.stat().st_mode & 0o044)
    descriptor, text = ctypes.c_void_p(), ctypes.c_wchar_p()
    file_object, access_list, revision = 1, 4, 1
    api = ctypes.windll.advapi32
    assert not api.GetNamedSecurityInfoW(str(path), file_object, access_list, *[None] * 4, ctypes.byref(descriptor))
    to_text = api.ConvertSecurityDescriptorToStringSecurityDescriptorW
    assert to_text(descriptor, revision, access_list, ctypes.byref(text), None)
    everyone_or_users = r"\(A;[^)]*;(WD|AU|BU)\)"
    return bool(re.search(everyone_or_users, text.value))


def test_secrets_are_private_in_a_folder_that_others_can_read(bench):
    if IS_WINDOWS:
        subprocess.run(["icacls", bench.folder, "/grant", "*S-1-1-0:(OI)(CI)R"], check=True)
    site = bench.site()
    flags = "--cache 1h --warc crawl.warc --report lost.jsonl --set quota=100/day".split()
    script = f"import requests; requests.get('{site.url}/large'); requests.get('{site.url}/pause')"
    bench.finish(BINARY, "run", *flags, "--set", "fail_fast=true", "--", sys.executable, "-c", script)
    bench.finish(BINARY, "identity", "new", "signing.pem")

    in_state = [
        "ca-key.pem",
        "hash.key",
        "hosts.json",
        "quotas.sqlite",
        "hub",
        "cache",
        "cache/bodies/*",
        "cache/*.sqlite",
    ]
    found = [list(bench.state.glob(pattern)) for pattern in in_state]
    assert all(found), found
    secrets = [path for paths in found for path in paths]
    secrets += [bench.folder / name for name in ("crawl.warc", "lost.jsonl", "signing.pem")]
    secrets += [bench.state] if IS_WINDOWS else []
    assert [path for path in secrets if others_may_read(path)] == []
    (bench.folder / "roots.pem").chmod(0o644)
    assert others_may_read(bench.folder / "roots.pem")
