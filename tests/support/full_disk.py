"""Runs commands on a copy of a workspace whose disk is full: `full_disk.py WORKSPACE COPY_AFTERWARDS COMMANDS_AS_JSON`.

It prints each command's report, with the bytes that were free after it.
"""

import json
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from benchmarks.rigs import mounts

source, afterwards = map(Path, sys.argv[1:3])
(disk := source.with_name("disk")).mkdir()
mounts.cover(disk, megabytes=32)
workspace, results = shutil.copytree(source, disk / "workspace"), []
for arguments in json.loads(sys.argv[3]):
    with suppress(OSError), (disk / "filler").open("ab", buffering=0) as filler:
        while filler.write(bytes(2**16)):
            pass
    assert shutil.disk_usage(disk).free == 0
    command = [sys.executable, "-m", "prowl", *arguments, "--json", "--workspace", workspace]
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    results.append((report, shutil.disk_usage(disk).free))
shutil.copytree(workspace, afterwards)
print(json.dumps(results))
