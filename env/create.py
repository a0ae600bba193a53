"""Creates the environment for env/run: create.py FOLDER STAMP."""

import fcntl
import importlib.util
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def create(folder: Path, stamp: str) -> None:
    marker, python = folder / "stamp", folder / "bin" / "python"
    if python.exists() and marker.exists() and marker.read_text() == stamp:
        return  # another env/run made it while this one waited
    if folder.exists() and any(folder.iterdir()) and not (folder / "pyvenv.cfg").exists():
        sys.exit(f"env/run: {folder} holds other files. Set CKSWEEP_VENV to a new folder.")
    print(f"env/run: setting up {folder} (once; about a minute)", flush=True)
    # Debian's Python comes without ensurepip; its own pip can fill the environment from outside.
    own_pip = importlib.util.find_spec("ensurepip") is not None
    venv.create(folder, clear=True, symlinks=True, with_pip=own_pip)
    pip = [str(python), "-m", "pip"] if own_pip else [sys.executable, "-m", "pip", "--python", str(python)]
    pins = str(ROOT / "env" / "requirements.txt")
    for arguments in (["-r", pins], ["--no-deps", "--no-build-isolation", "--editable", str(ROOT)]):
        if subprocess.run([*pip, "install", "--quiet", "--disable-pip-version-check", *arguments]).returncode:
            sys.exit("env/run: pip failed (see above). The next env/run tries again.")
    # pip does not compile an editable install, and PYTHONDONTWRITEBYTECODE would leave it so for every job.
    subprocess.run([str(python), "-m", "compileall", "-q", str(ROOT / "src")])
    marker.write_text(stamp)


if __name__ == "__main__":
    target = Path(sys.argv[1])
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.with_name(target.name + ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        create(target, sys.argv[2])
