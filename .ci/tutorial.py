"""Follow docs/tutorial.md in the working folder, with the CaSN of the Python that runs this.

Any arguments are added to `casn sweep`, as in: tutorial.py --set search.trials=1
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).resolve().parents[1] / "docs" / "tutorial.md"
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
for kind, code in re.findall(r"^```(sh|python)\n(.*?)^```$", PAGE.read_text(), re.S | re.M):
    if code.startswith("casn sweep"):
        code = f"{code.strip()} {shlex.join(sys.argv[1:])}"
    print(f"\n$ {code.strip()}", flush=True)
    subprocess.run(["bash", "-ec", code] if kind == "sh" else ["python", "-c", code], check=True)
