"""Short launches joined into resident kernels. Only the last test runs one, and that needs a Hopper."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from exports import compiled, in_c, in_python

from cksweep.catalog.loading import Catalog
from cksweep.executable.executable import MAIN, Allocation, Executable
from cksweep.export.whole_model import export_model
from cksweep.inference import loaded, measuring, rerunning
from cksweep.inference.assembly import Assembly, StepDispatch
from cksweep.inference.resident import joining
from cksweep.inference.resident.blocks import block_of
from cksweep.inference.resident.program import KERNEL, step_of
from cksweep.models.codegen.kernels import Buffer
from cksweep.store.folders import read_folder
from cksweep.store.schema import Resident
from cksweep.tuning.running.builders import Build

UNITS = 132
# As NVIDIA's compiler writes it.
PTX = """
.version 9.0
.target sm_90, texmode_independent
.global .align 4 .b8 table[4] = {1, 2, 3, 4};
.entry add_one(.param .u64 .ptr .global .align 4 add_one_param_0) { ret; }
.entry add(
    .param .u64 .ptr .global .align 4 add_param_0,
    .param .u64 .ptr .global .align 4 add_param_1,
    .param .f32 add_param_2
)
{
    .reg .pred %p<2>;
    .reg .f32 %f<3>;
    .reg .b32 %r<6>;
    .reg .b64 %rd<4>;
    // demoted variable
    .shared .align 2 .b8 add_$_first[6];
    .shared .align 16 .b8 add_$_second[2000];
    ld.param.u64 %rd1, [add_param_0];
    ld.param.u64 %rd2, [add_param_1];
    ld.param.f32 %f1, [add_param_2];
    mov.b32 %r1, %envreg3;
    mov.b32 %r2, %envreg6;
    mov.u32 %r3, %tid.x;
    mov.u32 %r4, %ctaid.x;
    mov.u32 %r5, add_$_first;
    setp.eq.u32 %p1, %r4, %r2;
    @%p1 ret;
    ld.global.nc.f32 %f2, [%rd1];
    st.shared.f32 [add_$_second+4], %f2;
    bar.sync 0;
    { .reg .f32 own; add.f32 own, %f1, %f2; st.global.f32 [%rd2], own; }
    ret;
}
"""


def test_a_block_takes_all_that_a_launch_would_give_from_the_resident_kernel():
    block = block_of(PTX, "add", (7, 1, 1), (64, 1, 1))
    lines = [line.strip() for line in block.text.splitlines()]
    for line in (
        "add.u64 add_$_second, own_local, 16;",
        "cvt.u32.u64 %r5, add_$_first;",
        "ld.shared.f32 %f1, [own_args+16];",
        "mov.b32 %r1, 0;",
        "mov.b32 %r2, 7;",
        "mov.u32 %r3, own_item_x;",
        "mov.u32 %r4, own_group_x;",
        "@%p1 bra own_end;",
        "ld.global.f32 %f2, [%rd1];",
    ):
        assert line in lines
    assert lines.count("bar.sync own_barrier, 64;") == 2
    assert block.local_bytes == 2048


@pytest.mark.parametrize(
    ("instruction", "groups", "group", "slots"),
    [
        ("", 7, 64, 1),
        ("", 3 * UNITS, 64, 3),
        ("", 16 * UNITS, 128, 4),
        ("", 16 * UNITS + 1, 128, None),
        ("", 7, 48, None),
        ("", 7, 1024, None),
        ("bar.sync 1, 64;", 3 * UNITS, 64, 1),
        ("atom.global.inc.u32 %r1, [%rd1], 9;", 4 * UNITS + 1, 128, None),
        ("mov.u64 %rd3, table;", 7, 64, None),
        ("call.uni other;", 7, 64, None),
        ("mov.b32 %r1, %envreg9;", 7, 64, None),
        ("mov.b64 %rd3, add_param_2;", 7, 64, None),
        ("wgmma.mma_async.sync.aligned.m64n136k16.f32.f16.f16", 7, 128, None),
    ],
)
def test_which_launches_fit_and_how_many_groups_run_side_by_side(instruction, groups, group, slots):
    launch = StepDispatch("add", ["a", "b", np.float32(1)], [groups * group], [group])
    step = step_of(launch, PTX.replace("bar.sync 0;", f"bar.sync 0; {instruction}"), UNITS)
    assert (step and step.slots) == slots


def joined_chain(groups, long_steps=()):
    """Each launch has its number as its scalar, and writes a buffer of its own."""
    names = [f"x{at}" for at in range(len(groups) + 1)]
    assembly = Assembly.model_construct(
        buffers=[Allocation(name=name, role="scratch", dtype="float32", shape=(1,)) for name in names],
        prepare=[],
        launches=[
            StepDispatch("add", [*names[at : at + 2], np.uint32(at)], [count * 64], [64], program=1, step=at)
            for at, count in enumerate(groups)
        ],
        entry_points=Executable(buffers=[], prepare=[], launches=[]).entry_points,
        programs=[Build("unused", ""), Build("add", "")],
        places={},
        memory=[Buffer((1,), "float32") for _ in names],
        short_steps=[at for at in range(len(groups)) if at not in long_steps],
    ).with_batches([(0, len(groups))])
    return joining.with_resident_kernels(assembly, [b"", PTX.encode() + b"\0"], UNITS)


def calls_of(assembly, launch):
    """Reads a launch's steps back from its program's tables, as each one's arguments."""
    if launch.kernel != KERNEL:
        return [[*launch.args]]
    source = assembly.programs[launch.program].source
    steps, values = (re.search(rf"#define {name} (.*)", source)[1] for name in ("STEPS", "VALUES"))
    steps, values = np.array(re.findall(r"\d+", steps), int).reshape(-1, 5), re.findall(r"\d+", values)
    _, first, end, *pointers = launch.args
    assert len(pointers) == int(re.search(r"#define POINTER_COUNT (\d+)", source)[1]) <= joining.MOST_POINTERS
    assert source.count("BLOCK(") - 1 <= joining.MOST_BLOCKS
    own = steps[first:end]
    assert own[:, 1].tolist() == [0, *own[:-1, 2]]  # each step's tasks follow those of the one before
    assert {*own[:, 4]} == {0b011}
    return [
        [pointers[int(values[at])], pointers[int(values[at + 1])], int(values[at + 2])] for at in own[:, 3]
    ]


@pytest.mark.parametrize("kinds", [1, 5, 40])
def test_joined_launches_make_the_same_calls_in_the_same_order(kinds):
    groups = np.random.default_rng(kinds).integers(1, kinds + 1, 120).tolist()
    groups[70] = 10**5
    joined = joining.without_unused_programs(joined_chain(groups, long_steps=[0, 72]))
    calls = [call for launch in joined.launches for call in calls_of(joined, launch)]
    assert calls == [[f"x{at}", f"x{at + 1}", at] for at in range(120)]
    assert {0, 70, 71, 72} <= {launch.step for launch in joined.launches if launch.kernel != KERNEL}
    assert len(joined.launches) < 20
    assert joined.programs[0].source == "add"
    assert Executable.model_validate(joined.as_json()).entry_points[MAIN].batches == [
        (0, len(joined.launches))
    ]


@pytest.mark.slow
def test_a_resident_kernel_assembles():
    if not (shutil.which("clang") and shutil.which("ptxas")):
        pytest.skip("this needs clang, and CUDA's ptxas")
    Path("kernel.cl").write_text(joined_chain([3, 500, 3]).programs[-1].source)
    clang = "clang -x cl -target nvptx64-nvidia-nvcl -march=sm_80 -O1 -S -Dasm=__asm__ kernel.cl -o k.ptx"
    subprocess.run(clang.split(), check=True)
    ptx = re.sub(r"\.version .*\n\.target .*", ".version 8.4\n.target sm_90a", Path("k.ptx").read_text())
    assert ptx.count("//sm_90a ld.global.f32") == 2
    Path("k.ptx").write_text(re.sub(r"(?m)^(?=\.func )", ".extern ", ptx.replace("//sm_90a ", "")))
    subprocess.run("ptxas --compile-only -O0 -arch=sm_90a k.ptx -o k.o".split(), check=True)


def inferred(here, layers, *options):
    """Runs a chain of small layers, and returns its record."""
    rng = np.random.default_rng(0)
    nodes = " ".join(
        f"h{at} = MatMul(x{at}, w{at}) x{at + 1} = Softmax(h{at})" for at in range(layers)
    ).replace("x0", "x")
    graph = f"net (float[24, 64] x) => (float[24, 64] y) {{ {nodes} y = Neg(x{layers}) }}"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> {graph}')
    for at in range(layers):
        weights = rng.standard_normal((64, 64), np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, f"w{at}"))
    onnx.save(model, "net.onnx")
    said = here.cksweep("infer", "net.onnx", "--trials", 1, "--json", *options).err
    return read_folder(Path("results")).models[0], said


def as_resident(record):
    steps = [*range(len(record.model.layers))]
    resident = Resident(steps=steps, separate_launches=record.model.launches, separate_s=1)
    return record.model_copy(update={"model": record.model.model_copy(update={"resident": resident})})


def exported(record, folder):
    export_model([record], Path(folder), Catalog(), builder=None, prefix="tuned", embed=False)
    return json.loads(Path(folder, "manifest.json").read_text())


@pytest.mark.slow
def test_the_launches_stay_separate_if_joined_they_are_wrong_or_the_device_is_away(here, monkeypatch, capsys):
    def stand_in(assembly, *_):
        """Is faster than the separate launches, since it leaves out all but one."""
        return assembly.model_copy(update={"launches": assembly.launches[-1:]}).with_batches([(0, 1)])

    monkeypatch.setattr(measuring, "short_steps", lambda *_: [0])
    monkeypatch.setattr(loaded, "with_resident_kernels", stand_in)
    record, said = inferred(here, 2)
    assert "keeps its separate launches" in said
    assert record.status == "ok"
    assert record.model.resident is None

    away = record.task.device.model_copy(update={"driver": "another"})
    manifest = exported(
        as_resident(record.model_copy(update={"task": record.task.model_copy(update={"device": away})})),
        "out",
    )
    assert "is not here" in capsys.readouterr().err
    assert len(manifest["operations"][0]["launches"]) == record.model.launches
    assert manifest["total_s"] == 1


@pytest.mark.slow
def test_on_a_gpu_they_give_the_same_bits_on_the_worker_and_in_both_runtimes(here, gpu, loader, monkeypatch):
    if "nv_sm_90a" not in gpu.extensions:
        pytest.skip("this needs a Hopper")
    monkeypatch.setenv("OCL_ICD_VENDORS", gpu.library)
    record = as_resident(inferred(here, 10)[0])
    with rerunning.reloaded(record, Catalog()) as (_, model, inputs):
        right = model.outputs()["y"]  # of the separate launches
        model.poison_outputs()
        model.sample(50)
        assert model.outputs()["y"].tobytes() == right.tobytes()
    assert len(exported(record, "out")["operations"][0]["launches"]) < 5
    assert in_python(inputs["x"], "out", "out") == [right.tolist()] * 2
    program = compiled("out", loader)
    for _ in ("built", "from the cache"):
        assert in_c(program, "out", inputs["x"]) == right.ravel().tolist()
