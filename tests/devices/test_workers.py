"""One conformance suite for the pyopencl worker and the C agent, which also runs under sanitizers."""

import os
import random
import re
import shutil
import struct
import subprocess
from contextlib import closing, suppress

import numpy as np
import pytest
from helpers import wait_until

from cksweep.devices.client import Call, Worker, pixel_format, start_local
from cksweep.devices.link import Crashed, Refused
from cksweep.devices.protocol import FIELD, HEADER, MAGIC, MAX_PAYLOAD, Code, encode
from cksweep.devices.remote.build import SOURCES, TARGETS, agent_binary, compile_agent
from cksweep.devices.remote.connection import AgentLink

SOURCE = """
__kernel void add(__global int *x, int step) {
    __local volatile int own[16];
    own[get_local_id(0) % 16] = step;
    x[get_global_id(1) * 4 + get_global_id(0)] += own[get_local_id(0) % 16] * SCALE;
    if (step == 7 && get_global_id(0) + get_global_id(1) == 0) printf("CKS1 noise\\n");
}
__kernel void peek(__read_only image2d_t image, __global float4 *y) { *y = read_imagef(image, (int2)(2, 1)); }
__kernel void spin(__global volatile int *x) { while (x[0] == x[0]) {} }
"""
# Each is in bionic's libc.so or libdl.so from Android 7 on. The link stubs would accept any name.
BIONIC = """
    __errno __libc_init _exit clock_gettime dlerror dlopen dlsym dup dup2 free getpid malloc memcpy memset
    poll pthread_create read setrlimit strlen strstr vsnprintf write
""".split()


@pytest.fixture(scope="session")
def sanitized(loader, tmp_path_factory):
    if not shutil.which("gcc"):
        pytest.skip("AddressSanitizer needs gcc")
    path = tmp_path_factory.mktemp("sanitized") / "agent"
    files = [file for file in SOURCES.glob("*.c") if file.name != "android.c"]
    flags = ["-g", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-Wall", "-Werror"]
    subprocess.run(["gcc", *flags, *files, "-ldl", "-lpthread", "-o", path], check=True)
    return path


@pytest.fixture(params=["pyopencl", "agent", "sanitized"])
def start(request, pocl):
    if request.param == "pyopencl":
        return lambda: start_local(pocl.library)
    loader = request.getfixturevalue("loader")
    agent = agent_binary("linux-x86_64") if request.param == "agent" else request.getfixturevalue("sanitized")
    # PoCL pairs its own new and delete loosely, which is not the agent's concern.
    lenient = "detect_leaks=0:alloc_dealloc_mismatch=0:new_delete_type_mismatch=0:allocator_may_return_null=1"
    return lambda: Worker(AgentLink([str(agent), str(loader)], dict(os.environ, ASAN_OPTIONS=lenient)))


@pytest.fixture
def worker(start):
    with closing(start()) as started:
        started.open(0, 0)
        yield started


def test_it_describes_the_device(start, pocl):
    with closing(start()) as worker, closing(start_local(pocl.library)) as local:
        own, expected = (dict(w.describe()) for w in (worker, local))
    assert own.keys() == expected.keys() and own["device"] == pocl.name
    assert all(own[key] == expected[key] for key in own if not key.endswith(("mem_size", "alloc_size")))


def test_it_moves_bytes(worker):
    data = random.Random(1).randbytes(20 << 20)  # more than one frame
    source, target = worker.allocate(len(data)), worker.allocate(len(data))
    worker.write(source, memoryview(data))
    worker.copy(target, source, len(data))
    worker.fill(worker.view(target, 4096, 8), 4, 0x04030201, offset=4)
    assert worker.read(target, len(data)) == data[:4100] + b"\1\2\3\4" + data[4104:]


def test_only_marked_launches_get_events(worker):
    program, x = worker.build(SOURCE, "-DSCALE=10"), worker.allocate(32)
    worker.fill(x, 32, 0)
    calls = [Call(program, "add", [x, struct.pack("<i", n)], [4, 2], None) for n in (1, 5)]
    first, last = worker.launch_marked(calls, [0, 1, 0, 0, 1], {1, 4})
    assert 0 < first < last
    for order, marked in [([0, 1], {0}), ([2, 0], {1})]:
        with pytest.raises(Refused):
            worker.launch_marked(calls, order, marked)
    assert np.frombuffer(worker.read(x, 32), np.int32).tolist() == [130] * 8


def test_it_builds_launches_and_times(worker):
    program, x = worker.build(SOURCE, "-DSCALE=10"), worker.allocate(32)
    worker.fill(x, 32, 0)
    calls = [
        Call(program, "add", [x, struct.pack("<i", n)], [4, 2], group)
        for n, group in [(1, [2, 1]), (7, None)]
    ]
    wall, events = worker.launch(calls, [0, 1, 0])
    assert np.frombuffer(worker.read(x, 32), np.int32).tolist() == [90] * 8
    stamps = [stamp for event in events for stamp in event]
    assert len(events) == 3 and stamps == sorted(stamps) and stamps[0] > 0 and wall > 0
    assert worker.inspect(program, "add") == (4096, 64)
    for channel in ("float16", "float32"):
        image = worker.image(3, 2, pixel_format(4, channel))
        worker.paint(image, 3, 2, 0x3FC00000)
        worker.launch([Call(program, "peek", [image, x], [1], [1])])
        assert np.frombuffer(worker.read(x, 16), np.float32).tolist() == [1.5] * 4


def test_it_runs_batches_with_no_events(worker):
    program, x = worker.build(SOURCE, "-DSCALE=1"), worker.allocate(32)
    worker.fill(x, 32, 0)
    calls = [Call(program, "add", [x, struct.pack("<i", n)], [4, 2], None) for n in (1, 10)]
    bound = worker.bind(calls)
    assert len(worker.run(bound, [(0, 2), (0, 2)])) == 2
    assert np.frombuffer(worker.read(x, 32), np.int32).tolist() == [22] * 8
    other = worker.bind([calls[0]._replace(local_size=[3, 1], args=[x, bytes(4)])])
    with pytest.raises(Refused):
        worker.run(other, [(0, 1)])
    assert len(worker.profile(bound, 0, 1).events) == 1  # with the arguments that it was bound to
    assert np.frombuffer(worker.read(x, 32), np.int32).tolist() == [23] * 8
    for code, fields in [
        (Code.RUN, [bound, 0, 3]),
        (Code.RUN, [bound, 0]),
        (Code.RUN, [x, 0, 1]),
        (Code.PROFILE, [bound, 2, 1]),
        (Code.PROFILE, [bound, 1, 1]),
        (Code.BIND, [9, 1]),
    ]:
        with pytest.raises(Refused):
            worker.link.call(code, fields)
    worker.release(bound)
    with pytest.raises(Refused):
        worker.run(bound, [(0, 1)])


def test_a_programs_binary_loads_again(worker):
    source = "__kernel void one(__global int *x) { *x = 1; }"
    program, x = worker.load(worker.binary(worker.build(source, ""))), worker.allocate(4)
    worker.launch([Call(program, "one", [x], [1], [1])])
    assert worker.read(x, 4) == struct.pack("<i", 1)


def test_it_passes_on_the_drivers_refusals(worker):
    program, x = worker.build(SOURCE, "-DSCALE=10"), worker.allocate(32)
    for code, words, request in [
        (-11, "no good", lambda: worker.build("#error no good", "")),
        (-46, "INVALID_KERNEL_NAME", lambda: worker.inspect(program, "absent")),
        (-54, "clEnqueueNDRange", lambda: worker.launch([Call(program, "add", [x, bytes(4)], [4], [3])])),
        (-61, "INVALID_BUFFER_SIZE", lambda: worker.allocate(0)),
    ]:
        with pytest.raises(Refused, match=words) as refusal:
            request()
        assert refusal.value.code == code


def test_it_refuses_bad_requests_and_goes_on(worker):
    x, program, gone = worker.allocate(64), worker.build(SOURCE, "-DSCALE=1"), worker.allocate(4)
    worker.release(gone)
    worker.fill(x, 64, 0)
    for code, fields in [
        (Code.READ, [gone, 0, 4]),
        (Code.READ, [program, 0, 4]),
        (Code.READ, [x, 62, 4]),
        (Code.READ, [x, 0, 2**63]),
        (Code.READ, [x, 0]),
        (Code.READ, [x, 0, 4, 4]),
        (Code.WRITE, [x, 64, b"1234"]),
        (Code.UPLOAD, [x, 62, 4]),
        (Code.DOWNLOAD, [x, 0, 2**40]),
        (Code.ALLOCATE, [9, b"4"]),
        (Code.IMAGE, [9, 4, 4, 3]),
        (Code.LAUNCH, [1]),
        (Code.LAUNCH, [2**64 - 1]),
        (Code.LAUNCH, [1, program, "add", 1, 2, 4, 1, x, bytes(4), 1]),
        (Code.DONE, []),
        (99, []),
    ]:
        with pytest.raises(Refused):
            worker.link.call(code, fields)
    assert worker.read(x, 64) == bytes(64)


def test_a_damaged_frame_ends_it_cleanly(start):
    def frame(payload):
        return HEADER.pack(MAGIC, Code.WRITE, len(payload)) + payload

    whole = encode(Code.WRITE, [1, 0, b"data"])
    damaged = [
        b"not a frame!",
        HEADER.pack(MAGIC, Code.WRITE, MAX_PAYLOAD + 1),
        HEADER.pack(MAGIC, Code.WRITE, 2**32 - 1),
        frame(b"i123"),
        frame(FIELD.pack(b"x", 0)),
        frame(FIELD.pack(b"b", 5) + b"1234"),
        frame(FIELD.pack(b"b", 2**64 - 1)),
    ]
    for data in [*damaged, whole[:5], whole[:15], whole[:-1]]:
        with closing(start()) as worker:
            worker.link.process.stdin.write(data)
            if data not in damaged:
                worker.link.process.stdin.close()
            assert worker.link.process.wait(60) == (3 if data in damaged else 0), worker.link.take_log()


@pytest.mark.slow
@pytest.mark.parametrize("start", ["sanitized"], indirect=True)
def test_the_agent_survives_random_requests(worker):
    rng, answered = random.Random(3), 0
    values = [0, 1, 1, 2, 2, 3, 4, 64, 4096, 2**32, 2**63, 2**64 - 1, 2**64 - 4, b"", b"add", bytes(4)]
    codes = [code for code in range(18) if code not in (Code.BUILD, Code.LOAD)]  # those test the driver
    worker.build(SOURCE, "-DSCALE=1")
    for turn in range(20_000):
        code, fields = rng.choice(codes), rng.choices(values, k=rng.randrange(6))
        if turn % 20 == 0:
            code, fields = Code.ALLOCATE, [2, 4096]
        elif code in (Code.ALLOCATE, Code.IMAGE) and (2**32 in fields or fields.count(4096) > 1):
            continue  # valid, and large
        with suppress(Refused):
            worker.link.call(code, fields)
            answered += 1
    assert answered > 1000 and worker.link.process.poll() is None


@pytest.mark.parametrize("start", ["agent"], indirect=True)
def test_a_hung_agent_ends_with_its_host(worker):
    program, x = worker.build(SOURCE, "-DSCALE=1"), worker.allocate(4)
    worker.link.process.stdin.write(encode(Code.LAUNCH, [1, program, "spin", 1, 1, 1, 1, x, 0]))
    worker.link.process.stdin.close()
    wait_until(lambda: worker.link.process.poll() == 0)


def test_an_agent_that_never_greets_is_a_crash():
    with pytest.raises(Crashed, match="exit status 9"):
        AgentLink(["sh", "-c", "echo noise; exit 9"], os.environ)


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_the_agent_builds_without_warnings(loader, target):
    assert compile_agent(target, "-Werror") == agent_binary(target).read_bytes()


def test_the_android_agent_is_one_that_bionic_accepts(loader):
    flags = ["--wide", "--file-header", "--program-headers", "--dynamic", "--dyn-syms", "--relocs"]
    about = subprocess.check_output(["readelf", *flags, agent_binary("android-arm64")], text=True)
    assert set(re.findall(r" UND (\w+)", about)) <= set(BIONIC)
    assert re.findall(r"NEEDED.*\[(.*)\]", about) == ["libc.so", "libdl.so"]
    assert set(re.findall(r"LOAD .* (0x\w+)\n", about)) == {"0x4000"}
    assert set(re.findall(r"R_AARCH64_(\w+)", about)) == {"RELATIVE", "JUMP_SLOT"}
    assert all(part in about for part in ("DYN (", "/system/bin/linker64", "(HASH)", "(GNU_HASH)"))
    assert "TLS" not in about and "TEXTREL" not in about
