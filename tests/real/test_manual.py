"""Runs each page of the manual as it is printed, in one shell, and checks that its commands print what it shows."""

import contextlib
import os
import re
import signal
import subprocess

import pytest
from lab import BINARY, ROOT, eventually, free_port, python_environment

PAGES = sorted(page for page in ROOT.glob("docs/**/*.md") if "```console" in page.read_text())
STEP = re.compile(
    r"[Ss]ave this as\s+`([^`]+)`[^`]*```\w+\n(.*?)^```$|^```console\n(.*?)^```$", re.DOTALL | re.MULTILINE
)
END = "the command has ended with"


def shape(line):
    """Figures differ from run to run, and with them the causes that a summary names. Statuses and zeros must not."""
    line = re.sub(r"  [a-z][a-z' -]+ \d+%.*|\b[0-9a-f]{16}\b|\d\d:\d\d:\d\d", "", line)
    line = re.sub(r"(KiB) .*", r"\1", line)
    line = re.sub(r"^(127\S+ +\d+ +\d+) +\d+", r"\1", line)
    return re.sub(r"\b(?![2-5]0\d\b|429\b|0\b(?!\.))\d[\d.]*", "N", " ".join(line.split()))


class Shell:
    def __init__(self, lab, listen, admin):
        self.output = lab.write("terminal", "")
        addresses = {"POLITEPROXY_LISTEN": f"127.0.0.1:{listen}", "POLITEPROXY_ADMIN": f"127.0.0.1:{admin}"}
        with self.output.open("a") as output:
            streams = {"stdin": subprocess.PIPE, "stdout": output, "stderr": output, "text": True, "bufsize": 1}
            environment = python_environment(lab) | addresses
            self.process = subprocess.Popen(
                ["bash"], cwd=lab.folder, env=environment, start_new_session=True, **streams
            )
        lab.cleanup.callback(self.close)

    def run(self, command):
        before = len(self.output.read_text())
        self.process.stdin.write(f'{command}\necho "\n{END} $?"\n')

        def printed():
            return self.output.read_text()[before:]

        eventually(lambda: END in printed(), 120)
        if command.endswith("&"):
            eventually(lambda: re.search("ready|practice site", printed()))
        assert f"{END} 0" in printed(), printed()
        return printed().replace(f"{END} 0", "")

    def close(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGTERM)
        self.process.wait(30)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_commands_print_what_the_page_shows(lab, page):
    ports = {usual: str(free_port()) for usual in ("4290", "4291", "4292")}
    text = re.sub("429[012]", lambda usual: ports[usual[0]], page.read_text())
    text = text.replace("demo --site", f"demo --site {ports['4292']}")
    if "demo --site" not in text:
        lab.start("site", [BINARY, "demo", "--site", ports["4292"], "--state-dir", "unused"], int(ports["4292"]))
    shell = Shell(lab, ports["4290"], ports["4291"])
    for name, contents, transcript in STEP.findall(text):
        if name:
            lab.write(name, contents)
        for step in f"\n{transcript}".split("\n$ ")[1:]:
            command, *shown = step.splitlines()
            printed = shell.run(command)
            lines = map(shape, printed.splitlines())
            assert all(shape(line) in lines for line in shown if line not in ("", "...")), f"{command}\n{printed}"


def test_every_link_in_the_docs_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), f"{page.name}: {path}#{anchor}"
