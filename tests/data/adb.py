"""A stand-in for the adb client. Each folder under PHONES is a phone, whose shell is this machine's."""

import os
import subprocess
import sys
from pathlib import Path

phones = Path(os.environ["PHONES"])
if sys.argv[1:] == ["devices"]:
    print("List of devices attached")
    for folder in sorted(phones.iterdir()):
        print(f"{folder.name}\t{(folder / 'state').read_text()}")
    sys.exit()
if sys.argv[1] == "connect":
    print(f"failed to connect to '{sys.argv[2]}': Connection refused")
    sys.exit()

flag, serial, shell, raw, line = sys.argv[1:]
assert (flag, shell, raw) == ("-s", "shell", "-T")
phone = phones / serial
if (phone / "state").read_text() != "device":
    sys.exit("adb: device offline")
environment = dict(os.environ, PHONE=str(phone), PATH=f"{phone}:{os.environ['PATH']}")
environment |= {"XDG_CACHE_HOME": str(phone), "LD_LIBRARY_PATH": str(phone), "TMPDIR": str(phone)}
if (phone / "noise").exists():
    os.write(1, b"noise from the login, without a newline")
# Like a real phone's, its processes are out of reach of a signal to this client.
child = subprocess.Popen(["sh", "-c", line], env=environment, stdout=subprocess.PIPE, start_new_session=True)
while chunk := os.read(child.stdout.fileno(), 1 << 16):
    if (phone / "cutting").exists() and chunk.startswith(b"CKS1"):
        (phone / "cutting").unlink()
        if not (phone / "always").exists():
            (phone / "cut").unlink()
        if (phone / "for good").exists():
            (phone / "state").write_text("offline")
        os.write(1, chunk[: len(chunk) // 2])
        sys.exit(0)
    sys.stdout.buffer.write(chunk)
    sys.stdout.buffer.flush()
status = child.wait()
sys.exit(128 - status if status < 0 else status)
