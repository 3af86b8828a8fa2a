"""nono-py, started once: each line of input runs one command under Landlock, with no namespaces."""

import os
import sys
import time

from nono_py import AccessMode, CapabilitySet, sandboxed_exec

rights = CapabilitySet()
for folder in filter(os.path.isdir, ("/usr", "/lib", "/lib64", "/etc")):
    rights.allow_path(folder, AccessMode.READ)
rights.allow_path(os.getcwd(), AccessMode.READ_WRITE)
rights.block_network()
for _ in sys.stdin:
    started = time.perf_counter()
    result = sandboxed_exec(rights, ["/usr/bin/true"], cwd=os.getcwd())
    seconds = time.perf_counter() - started
    assert result.exit_code == 0, result.stderr
    print(seconds, flush=True)
