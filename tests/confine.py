"""Runs an adb server and Debian's adbd, which is a shell without authentication, where nothing can reach it.

confine.py ADB ADBD SOCKET PORT must be the first process of new network, PID and mount namespaces. It exits
without starting anything unless it has seen that loopback is the only interface and that vsock is refused.
The one way in is the server's socket, a file. adbd starts again whenever it is killed, as on a phone.
"""

import ctypes
import errno
import fcntl
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

LOAD, EQUAL, AT_LEAST, RETURN = 0x20, 0x15, 0x35, 0x06
X86_64, X32_CALLS, SOCKET = 0xC000003E, 0x40000000, 41
ALLOW, REFUSE = 0x7FFF0000, 0x00050000 | errno.ENOKEY  # an error that only this filter gives
FILTER = [
    (LOAD, 0, 0, 4),  # the architecture
    (EQUAL, 0, 5, X86_64),
    (LOAD, 0, 0, 0),  # the call
    (AT_LEAST, 3, 0, X32_CALLS),
    (EQUAL, 0, 3, SOCKET),
    (LOAD, 0, 0, 16),  # its first argument
    (EQUAL, 0, 1, socket.AF_VSOCK),
    (RETURN, 0, 0, REFUSE),
    (RETURN, 0, 0, ALLOW),
]
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SIOCSIFFLAGS = 22, 38, 0x8914


def confine():
    if os.getpid() != 1 or [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("not in namespaces of its own")
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in FILTER))
    program = struct.pack("HP", len(FILTER), ctypes.addressof(code))
    libc, word = ctypes.CDLL(None), ctypes.c_ulong
    if libc.prctl(PR_SET_NO_NEW_PRIVS, *map(word, (1, 0, 0, 0))) or libc.prctl(
        PR_SET_SECCOMP, word(2), program
    ):
        sys.exit("no seccomp")
    try:
        socket.socket(socket.AF_VSOCK, socket.SOCK_STREAM).close()
        sys.exit("vsock is not blocked")
    except OSError as error:
        if error.errno != errno.ENOKEY:
            sys.exit("vsock is not blocked by the filter")
    if Path("/dev/bus/usb").exists():  # the server must not see anyone's real phones
        subprocess.run(["mount", "-t", "tmpfs", "none", "/dev/bus/usb"], check=True)
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", 1))


if __name__ == "__main__":
    confine()
    if sys.argv[1:]:
        adb, adbd, server, port = sys.argv[1:]
        subprocess.Popen([adb, "-L", server, "server", "nodaemon"])
        while subprocess.run([adbd], env=dict(os.environ, ADBD_PORT=port)).returncode < 0:
            pass
