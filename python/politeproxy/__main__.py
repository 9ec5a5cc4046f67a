"""`python -m politeproxy` is the `politeproxy` command, for when the environment's scripts are not on the path."""

import os
import sys

from ._proxy import binary

os.execv(binary(), ["politeproxy", *sys.argv[1:]])
