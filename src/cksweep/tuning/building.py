"""Builds a source, by way of edited PTX where it uses instructions that NVIDIA's driver will not compile."""

import re

from cksweep.devices.client import Worker

# Such as `//sm_90a wgmma...` in inline PTX: a comment to the first build, which targets plain sm_90.
LATE = re.compile(r"//(sm_\d+)a ")


def build(worker: Worker, source: str, options: str) -> int:
    program = worker.build(source, options)
    if not (late := LATE.search(source)):
        return program
    ptx = worker.binary(program)
    worker.release(program)
    marker, target = late[0].encode(), f".target {late[1]}".encode()
    return worker.load(ptx.replace(marker, b"").replace(target, target + b"a"))
