"""Makes MLServer's own virtualenv, once. `python -m tests.support.mlserver.environment [PYTHON]`"""

import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
VENV = HERE.parents[2] / ".venv-mlserver"
PYTHON = VENV / "bin" / "python"


def variables():
    """LightGBM needs OpenMP's library, which a bare Linux lacks and torch brings."""
    folders = [os.environ.get("LD_LIBRARY_PATH"), *VENV.glob("lib/*/site-packages/torch/lib")]
    return os.environ | {"LD_LIBRARY_PATH": os.pathsep.join(map(str, filter(None, folders)))}


def ensure(base_python=sys.executable):
    wanted, stamp = (HERE / "requirements.txt").read_text(), VENV / "installed.txt"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing MLServer into {VENV} (4 GB). It needs Python 3.12 or earlier.", flush=True)
    install = [PYTHON, "-m", "pip", "install", "--quiet", "--no-compile"]
    for command in (
        [base_python, "-m", "venv", "--clear", VENV],
        [*install, "--upgrade", "pip"],  # pip 23 cannot resolve these requirements
        [*install, "--requirement", HERE / "requirements.txt"],
        [*install, "--no-deps", "mlserver-xgboost==1.7.1"],
    ):
        subprocess.run(command, check=True)
    stamp.write_text(wanted)


if __name__ == "__main__":
    ensure(*sys.argv[1:])
