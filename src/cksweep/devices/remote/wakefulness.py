"""Keeps a phone from suspending while it is measured, and leaves it as it was found."""

import select
import subprocess
from contextlib import suppress

from cksweep.devices.address import Remote
from cksweep.devices.remote import shell
from cksweep.devices.remote.host import ANDROID_FOLDER

RESTORE_S = 10
# The phone restores its settings by itself, at the end of the input, which comes however the host goes away.
# They wait in a file, so that the next run restores them if this script is killed. The first setting holds
# only while the phone charges, and the second covers the rest.
SCRIPT = f"""trap '' HUP PIPE
found=${{TMPDIR:-{ANDROID_FOLDER}}}/cksweep-settings
test -s "$found" || {{
  stay=$(settings get global stay_on_while_plugged_in) && timeout=$(settings get system screen_off_timeout) &&
  echo "$stay" "$timeout" "$(dumpsys power | grep -c mWakefulness=Awake)" >"$found"
}} || exit
settings put global stay_on_while_plugged_in 15
settings put system screen_off_timeout 2147483647
input keyevent KEYCODE_WAKEUP
echo awake
read end
restore() {{ if [ "$3" = null ]; then settings delete "$1" "$2"; else settings put "$@"; fi; }}
read stay timeout was_awake <"$found" || exit
restore global stay_on_while_plugged_in "$stay"
restore system screen_off_timeout "$timeout"
[ "$was_awake" = 0 ] && input keyevent KEYCODE_SLEEP
rm -f "$found\""""


class Wakefulness:
    """Holds a shell on a phone, which keeps it awake. Any other system is left alone."""

    def __init__(self, remote: Remote | None) -> None:
        self._phone = remote if remote and remote.transport == "adb" else None
        self._shell: subprocess.Popen[bytes] | None = None

    def keep(self) -> None:
        """Keeps the phone awake from now on. Call it again after the link has dropped."""
        if not self._phone or (self._shell and self._shell.poll() is None):
            return
        self.close()
        self._shell = subprocess.Popen(
            shell.command(self._phone, SCRIPT),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C must not cut the restoring short
        )
        assert self._shell.stdout
        select.select([self._shell.stdout], [], [], shell.PATIENCE_S)  # so that it disturbs no timing

    def close(self) -> None:
        """Lets the phone restore its settings, and waits a while for that."""
        if self._shell:
            with suppress(subprocess.TimeoutExpired):
                self._shell.communicate(timeout=RESTORE_S)
            self._shell.kill()
            self._shell.wait()
        self._shell = None
