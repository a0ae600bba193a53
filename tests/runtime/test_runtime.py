"""Stored winners on the caller's own arrays. Each script has a process of its own, since it opens OpenCL."""

import json
import shutil
import subprocess
import sys

import pytest
from helpers import documented, edit

OPENING = """
from pathlib import Path
import numpy as np, pyopencl.array, pytest
from cksweep.runtime import BadInput, Kernels, NoKernel, open_queue
queue = open_queue()
def on_device(array):
    return pyopencl.array.to_device(queue, np.array(array, np.float32))
"""


def python(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.slow
def test_a_winner_of_another_size_is_checked_before_use(here):
    source = here.copy_program("sgemm") / "baseline.cl"
    flaw = "if (WG == 64 && M % 64 && get_global_id(0) == 0) return;"  # right only on whole tiles
    source.write_text(source.read_text().replace("{\n", f"{{ {flaw}\n", 1))
    sizes = {"CK_WIDTH": 64, "CK_HEIGHT": 64}
    here.run("sgemm", "--variant", "baseline", "--set", "WG=64", **sizes)
    checks = """
kernels = Kernels(queue)
assert kernels.operation("sgemm", m=64, n=64).config == {"WG": 64}
with pytest.raises(NoKernel, match="WG=64: wrong"):
    kernels.operation("sgemm", m=65, n=33, k=17)
"""
    python(OPENING + checks)

    here.run("sgemm", "--variant", "baseline", "--set", "WG=16", CK_WIDTH=128, CK_HEIGHT=128)
    done = python(documented("export.md", "python"))
    assert done.stdout == "34.0\n" and "WG=64 fails" in done.stderr


def test_constant_weights_and_misfit_arrays(here):
    here.run("ip", "--variant", "packed", "--trials", 1, CK_BSIZE=9, CK_WIDTH=20, CK_HEIGHT=12)
    checks = """
rng = np.random.default_rng(2)
x, w, bias = (rng.standard_normal(shape) for shape in [(9, 20), (12, 20), 12])
layer = Kernels(queue).operation("ip", batch=9, channels=20, out_channels=12)
fixed = layer.with_constants(w=on_device(w), bias=on_device(bias))
other = layer(x=on_device(x), w=on_device(-w), bias=on_device(bias))
np.testing.assert_allclose(fixed(x=on_device(x)).get(), x @ w.T + bias, atol=1e-4)
np.testing.assert_allclose(other.get(), bias - x @ w.T, atol=1e-4)
strided = on_device(x.T.copy()).T
for misfit, cause in [(x, "no pyopencl array"), (on_device(x[1:]), "must be"), (strided, "row-major")]:
    with pytest.raises(BadInput, match=cause):
        fixed(x=misfit)
"""
    python(OPENING + checks)


@pytest.mark.slow
def test_an_edited_kernel_is_checked_again_and_a_crash_spares_the_caller(here, demo):
    here.run("demo", "--trials", 1)
    edit(demo / "kernel.cl", "if (i < n)", "*(volatile __global float *)8 = 1; if (i < n)")
    checks = """
with pytest.raises(NoKernel, match="crashed"):
    Kernels(queue).run("demo", x=on_device(range(1000)))
"""
    python(OPENING + checks)


@pytest.mark.slow
def test_a_later_restricted_run_does_not_take_the_winners_place(here, demo):
    slow = "for (volatile int wait = 0; wait < 2000 * (WG != 8); wait++) {}"
    edit(demo / "kernel.cl", "if (i < n)", f"{slow} if (i < n)")
    here.run("demo", "--trials", 1)
    here.run("demo", "--set", "WG=1")
    assert python(OPENING + 'print(Kernels(queue).operation("demo").config)').stdout == "{'WG': 8}\n"


def test_bad_arrays_are_refused_before_any_kernel_is_looked_for(here, demo):
    here.run("demo", "--trials", 1)  # so that sgemm and softmax, once looked for, raise NoKernel
    checks = """
kernels = Kernels(queue)
def ones(*shape):
    return on_device(np.ones(shape))
for arrays, cause in [
    ({"a": np.ones((4, 6), np.float32), "b": ones(6, 5)}, "a is no pyopencl array"),
    ({"a": [[1.0]], "b": ones(1, 5)}, "a is neither"),
    ({"a": ones(4, 6), "b": ones(6, 5).astype(np.int32)}, "b is int32"),
    ({"a": ones(4, 6), "b": ones(7, 5)}, "but must be"),
    ({"a": ones(4, 6), "b": ones(2, 3, 5)}, "but must be"),
    ({"a": ones(6, 4).T, "b": ones(6, 5)}, "row-major"),
    ({"a": ones(4, 6), "b": ones(6, 5), "d": ones(4, 5)}, "unknown tensor 'd'"),
    ({"a": ones(4, 6), "b": ones(6, 5), "beta": 1}, "no array named 'c'"),
    ({"a": ones(2, 3, 4, 6), "b": ones(3, 2, 6, 5)}, "batch axes"),
]:
    with pytest.raises(BadInput, match=cause):
        kernels.run("sgemm", **arrays)
with pytest.raises(BadInput, match="axis must be -1 or -2"):
    kernels.run("softmax", x=ones(2, 3, 4, 5), axis=1)
with pytest.raises(NoKernel):
    kernels.run("sgemm", a=ones(4, 6), b=ones(6, 5))
"""
    python(OPENING + checks)


@pytest.mark.slow
def test_an_export_runs_without_its_results_on_arrays_with_several_batch_axes(here):
    descriptors = (
        "6x4x8:6x8x5_n'heads' 24x8:8x5 --axis=2 6x4x8 --reset mb24ic8oc5n'dense' ic2id4oc3kd2_n'cube'"
    )
    net = here.write("net", descriptors)
    here.run_all("--problems", net, "--trials", 1, status=None)
    here.cksweep("export", "--network", net, "--binaries", status=1)
    shutil.rmtree("results")
    (here.folder / "export/heads.bin").unlink()
    (here.folder / "export/dense.cl").unlink()
    checks = """
rng = np.random.default_rng(3)
a, b, w, bias = (rng.standard_normal(shape) for shape in [(2, 3, 4, 8), (2, 3, 8, 5), (5, 8), 5])
def check(result, right):
    assert result.shape == right.shape
    np.testing.assert_allclose(result.get(), right, atol=1e-5)
kernels = Kernels(queue, "export")
check(kernels.run("sgemm", a=on_device(a), b=on_device(b)), a @ b)
check(kernels.run("sgemm", a=on_device(a), b=on_device(b[0, 0])), a @ b[0, 0])
check(kernels.run("ip", x=on_device(a), w=on_device(w), bias=on_device(bias)), a @ w.T + bias)
check(kernels.run("softmax", x=on_device(a)), np.exp(a) / np.exp(a).sum(axis=3, keepdims=True))
dense = kernels.layer("dense").with_constants(w=on_device(w), bias=on_device(bias))
check(dense(x=on_device(a)), a.reshape(24, 8) @ w.T + bias)
with pytest.raises(BadInput, match="must be"):
    dense(x=on_device(a.reshape(8, 24)))
with pytest.raises(NoKernel, match="serves only what it was tuned for"):
    kernels.run("sgemm", a=on_device(a), b=on_device(b), alpha=2)
with pytest.raises(NoKernel, match="3D"):
    kernels.layer("cube")
with pytest.raises(BadInput, match="did you mean heads"):
    kernels.layer("head")

manifest = Path("export/manifest.json")
text = manifest.read_text()
manifest.write_text(text.replace('"driver": "', '"driver": "older '), "utf-8-sig", newline="\\r\\n")
with pytest.raises(NoKernel, match="with the driver older"):
    Kernels(queue, "export")
with pytest.raises(BadInput, match="dense.cl is missing"):  # the binary is not taken
    Kernels(queue, "export", any_driver=True).layer("dense")
manifest.write_text(text.replace('"name": "', '"name": "another ', 1))
with pytest.raises(NoKernel, match="exported for another"):
    Kernels(queue, "export", any_driver=True)
manifest.write_text(text[:-9])
with pytest.raises(BadInput, match="damaged"):
    Kernels(queue, "export")
"""
    python(OPENING + checks)


@pytest.mark.slow
def test_images_local_memory_and_long_integers_run_from_results_and_from_an_export(here):
    for program, setting in (("reduce", "WG=4"), ("shade", "STEP=1")):
        here.copy_program(program)
        here.run(program, "--set", setting)
    here.cksweep("export")
    checks = """
rng = np.random.default_rng(4)
x = rng.integers(-(2**55), 2**55, (5, 37))
photo = rng.integers(0, 256, (7, 13, 4), np.uint8)
right = (photo / 255 + photo[:, [*range(1, 13), 12]] / 255) / 2
tuned, exported = Kernels(queue), Kernels(queue, "export", workspace="no programs")
for reduce, shade in [
    (tuned.operation("reduce"), tuned.operation("shade")),
    (exported.layer("reduce_width_37_int64"), exported.layer("shade_width_13")),
]:
    np.testing.assert_array_equal(reduce(x=pyopencl.array.to_device(queue, x)).get(), x.sum(axis=1))
    mean, grey = shade(photo=pyopencl.array.to_device(queue, photo))
    np.testing.assert_allclose(mean.get(), right, atol=1e-6)
    np.testing.assert_allclose(grey.get(), right[..., :3].sum(axis=2), atol=1e-6)
"""
    python(OPENING + checks)


@pytest.mark.slow
def test_the_fastest_combination_of_a_study_runs_with_its_options_and_commands_are_passed_over(here, demo):
    wait = "#ifndef QUICK\nfor (volatile int wait = 0; wait < 20000; wait++) {}\n#endif\n"
    edit(demo / "kernel.cl", "if (i < n)", f"\n{wait}if (i < n)")
    edit(demo / "kernel.cl", "2.0f * x[i]", "(SCALAR)2 * x[i]")
    with (demo / "program.yaml").open("a") as file:
        file.write("      SCALAR: [double]\n  sh: {command: sh run.sh}\n")
    report = """echo '{"execution_time": 1e-9}' > tmp-ck-timer.json"""
    here.write("programs/demo/run.sh", report)
    here.write("programs/ck/program.yaml", "summary: x\nvariants: {sh: {command: sh run.sh}}")
    here.write("programs/ck/run.sh", report)
    here.run("ck")
    assert "its winner is a command" in here.refusal("export")

    factors = ["--factor", "options=-DSLOW,-DQUICK,-DSLOWER", "--factor", "variant=sh,plain"]
    here.run_all("demo", *factors, "--trials", 1)
    done = here.cksweep("export", "--json")
    assert "no kernel for ck" in done.err
    (operation,) = json.loads(done.out)["operations"]
    assert operation["factors"] == {"options": "-DQUICK", "variant": "plain"}
    assert "#define QUICK 1" in (here.folder / "export" / operation["source"]).read_text()
    assert len(here.cksweep("export", "--format", "t4", "t4").out.splitlines()) == 7
    checks = """
for folder, width in [("results", 1000), ("results", 77), ("export", 1000)]:
    kernels = Kernels(queue, folder)
    np.testing.assert_array_equal(kernels.run("demo", x=on_device(range(width))).get(), 2 * np.arange(width))
    assert kernels.operation("demo", width=width).factors == {"options": "-DQUICK", "variant": "plain"}
with pytest.raises(NoKernel, match="are commands"):
    Kernels(queue).operation("ck")
"""
    python(OPENING + checks)


@pytest.mark.slow
def test_a_growing_cache_builds_nothing(here):
    sizes = {"CK_WIDTH": 96, "CK_HEIGHT": 1, "CK_ATTENTION_HEADS": 2, "CK_ATTENTION_HEAD_SIZE": 16}
    here.run("attention", "--variant", "along", "--trials", 1, CK_ATTENTION_CACHE=1, **sizes)
    checks = """
import pyopencl
k, v = np.random.default_rng(0).uniform(-1, 1, (2, 1, 2, 96, 16))
arrays = {"q": on_device(np.zeros((1, 2, 1, 16))), "k": on_device(k), "v": on_device(v)}
kernels = Kernels(queue)
for used in range(1, 97, 19):
    y = kernels.run("attention", **arrays, used=pyopencl.array.to_device(queue, np.int32([used])))
    assert y.get() == pytest.approx(v[:, :, :used].mean(axis=2, keepdims=True), abs=1e-6)
    pyopencl.Program = None  # a later build would fail
"""
    python(OPENING + checks)


@pytest.mark.slow
def test_calls_keep_their_order_and_their_arrays_with_events_only_where_queues_differ(here, demo):
    edit(demo / "kernel.cl", "if (i < n)", "for (volatile int wait = 0; wait < 2000; wait++) {} if (i < n)")
    here.run("demo", "--trials", 1)
    checks = """
import gc, weakref, pyopencl as cl
double, right = Kernels(queue).operation("demo"), np.arange(1000)
x, y = on_device(right), on_device(right * 0)
for source, target, factor in [(x, y, 2), (x, y, 2), (y, x, 4), (x, None, 8), (y, None, 4), (x, y, 8)]:
    result = double(x=source) if target is None else double(x=source, y=target)
    np.testing.assert_array_equal(result.get(), factor * right)
with pytest.raises(BadInput, match="shares its memory"):
    double(x=y, y=y)
with pytest.raises(BadInput, match="no array named 'x'"):
    double(y=y)
assert not double(x=x).events
gone = weakref.ref(x)
del x, source, target
gc.collect()
assert gone() is None

out_of_order = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
unordered = cl.CommandQueue(queue.context, properties=out_of_order)
for other in (cl.CommandQueue(queue.context), unordered):
    there = Kernels(other).operation("demo")
    result = double(x=there(x=there(x=double(x=on_device(right)))))
    np.testing.assert_array_equal(result.get(), 16 * right)
    np.testing.assert_array_equal(there(x=result, y=on_device(right)).get(), 32 * right)

gate, late = cl.UserEvent(queue.context), on_device(right * 0)
late.add_event(cl.enqueue_copy(unordered, late.data, y.data, wait_for=[gate]))
result = double(x=late)
queue.flush()
gate.set_status(cl.command_execution_status.COMPLETE)
np.testing.assert_array_equal(result.get(), 16 * right)
"""
    python(OPENING + checks)


@pytest.mark.slow
def test_a_queue_keeps_its_context_on_intels_runtime(intel, monkeypatch):
    monkeypatch.setenv("OCL_ICD_VENDORS", intel.library)
    assert python(OPENING + "print(on_device([3]).get())").stdout == "[3.]\n"
