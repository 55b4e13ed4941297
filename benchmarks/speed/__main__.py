"""python -m benchmarks.speed [PART ...] [--peer-python PATH]

The peers need Python 3.12. Name one that has pictologics, mirp, rt-utils, SimpleITK and PyRadiomics.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.speed import ibsi, interfaces, lesions, reading, rims, whole_command, wide_tables

PARTS = {
    "lesions": lambda folder, options: lesions.main(),
    "rims": lambda folder, options: rims.main(),
    "ibsi": lambda folder, options: ibsi.main(folder, options.peer_python),
    "cohort": lambda folder, options: whole_command.cohort(
        folder, options.peer_python, options.patients, options.rounds
    ),
    "peers": lambda folder, options: whole_command.peers(folder, options.peer_python),
    "decoding": lambda folder, options: reading.decoding(folder, options.rounds),
    "s3": lambda folder, options: reading.from_s3(folder),
    "start": lambda folder, options: whole_command.start(folder, options.rounds),
    "demo": lambda folder, options: whole_command.demo(folder),
    "interfaces": lambda folder, options: interfaces.main(folder),
    "memory": lambda folder, options: whole_command.memory(folder),
    "tables": lambda folder, options: wide_tables.main(folder),
}

parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("parts", nargs="*", help="all of them by default")
parser.add_argument("--peer-python", default=sys.executable)
parser.add_argument("--patients", type=int, default=150, help="in the largest cohort; each takes 105 MB of disk")
parser.add_argument("--rounds", type=int, default=3, help="of `cohort` and `start`, whose medians are shown")
options = parser.parse_args()
if unknown := set(options.parts) - PARTS.keys():
    parser.error(f"there is no part called {unknown.pop()}")
for part in options.parts or PARTS:
    with tempfile.TemporaryDirectory() as scratch:
        for name in [name for name in os.environ if name.startswith("PREFECT_")]:
            del os.environ[name]
        os.environ["PREFECT_HOME"] = f"{scratch}/prefect"  # a long history slows its server
        print(f"\n{part}\n")
        PARTS[part](Path(scratch), options)
