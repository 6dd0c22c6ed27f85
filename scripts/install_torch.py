"""On Linux without a GPU, installs a CPU build of torch if one can be had: the default one brings gigabytes of CUDA.

If none can, it does nothing, and installing ralm takes the default.
"""

import shutil
import subprocess
import sys
from importlib.util import find_spec

TESTED = "2.13.0"
PLACES = (
    [f"torch=={TESTED}+cpu"],  # Wherever pip is set up to look: a mirror, or a folder of wheels.
    ["torch", "--index-url", "https://download.pytorch.org/whl/cpu", "--retries", "0", "--timeout", "15"],
)

if sys.platform == "linux" and not (find_spec("torch") or shutil.which("nvidia-smi") or shutil.which("rocm-smi")):
    print("Looking for a CPU build of torch...")
    for place in PLACES:
        if subprocess.run([sys.executable, "-m", "pip", "install", *place], capture_output=True).returncode == 0:
            break
