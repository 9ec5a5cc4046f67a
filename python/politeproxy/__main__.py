"""`python -m politeproxy` is the `politeproxy` command, for when the environment's scripts are not on the path."""

import os
import signal
import subprocess
import sys

from ._proxy import binary

if sys.platform == "win32":
    # There `execv` returns to the shell at once. The console gives Ctrl-C to the command too.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGBREAK, signal.SIG_IGN)
    sys.exit(subprocess.call([binary(), *sys.argv[1:]]))
os.execv(binary(), ["politeproxy", *sys.argv[1:]])
