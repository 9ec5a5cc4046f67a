"""It needs `pwsh`."""

import sys

from bench import BINARY, IS_WINDOWS, numbered, scraper


def test_env_sends_powershell_through_the_daemon(bench):
    site = bench.site()
    bench.serve()
    _, _, script, *arguments = scraper(site, numbered(2))
    (bench.folder / "scraper.py").write_text(script)
    flags = "" if IS_WINDOWS else "--shell powershell"
    commands = f"& '{BINARY}' env {flags} | Invoke-Expression; & '{sys.executable}' scraper.py {' '.join(arguments)}"
    bench.finish("pwsh", "-NoProfile", "-Command", f"{commands}; exit $LASTEXITCODE")
    assert bench.hosts()[0]["totals"]["delivered"] == 2


def test_powershell_completes_a_command(bench):
    load = f"& '{BINARY}' completions powershell | Out-String | Invoke-Expression"
    complete = "(TabExpansion2 'politeproxy res' 15).CompletionMatches.CompletionText"
    assert bench.finish("pwsh", "-NoProfile", "-Command", f"{load}; {complete}").split() == ["resume"]
