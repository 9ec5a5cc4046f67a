"""Each shell, with the installed command's completions. tests/platforms has PowerShell."""

import subprocess

import pytest
from lab import BINARY, program

ASK = {
    "bash": "source ./script; COMP_WORDS=(politeproxy run --failed); COMP_CWORD=2\n"
    '_politeproxy politeproxy --failed run; echo "${COMPREPLY[@]}"',
    "fish": "source ./script; complete --do-complete 'politeproxy run --failed'",
    # zsh completes only at a prompt, so this shows that it loads the script.
    "zsh": "autoload compinit; compinit -u -D; source ./script; functions $_comps[politeproxy]",
}


@pytest.mark.parametrize("shell", ASK)
def test_a_shell_knows_the_flags_of_run(tmp_path, shell):
    (tmp_path / "script").write_bytes(subprocess.check_output([BINARY, "completions", shell]))
    environment = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin"}
    command = [program(shell), "-c", ASK[shell]]
    assert "--failed-urls" in subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
