"""A result is measured again when anything that it depends on changes, and for no other reason."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import edit, statuses, task_for

from cksweep.devices.driver_settings import driver_variables
from cksweep.store.records import read_record

ONE = ("demo", "--set", "WG=8")
ANSWER = '2 * data["x"]'
# The file that holds the factor of the reference, what program.py does first, and how it gets the factor.
FACTORS = {
    "a subfolder": ("programs/demo/lib/ref.py", "from .lib import ref", "ref.FACTOR"),
    "a sibling folder": ("programs/shared/ref.py", "from ..shared import ref", "ref.FACTOR"),
    "sys.path": ("lib/ref.py", "import sys; sys.path.insert(0, 'lib'); import ref", "ref.FACTOR"),
    "a late import": ("lib/ref.py", "import sys; sys.path.insert(0, 'lib')", "__import__('ref').FACTOR"),
    "a file read at once": ("factor.txt", "FACTOR = float(open('factor.txt').read()[9:])", "FACTOR"),
    "a file read late": ("factor.txt", "import pathlib", "float(pathlib.Path('factor.txt').read_text()[9:])"),
}


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "path_importer_cache", {})


@pytest.mark.parametrize("place", FACTORS)
@pytest.mark.slow
def test_an_edit_to_what_the_reference_reads_is_checked_against_the_new_reference(here, demo, place):
    name, first, factor = FACTORS[place]
    file = here.write(name, "FACTOR = 2")
    edit(demo / "program.py", "import math", f"import math\n{first}")
    edit(demo / "program.py", ANSWER, f'{factor} * data["x"]')
    assert not here.run(*ONE)["reused"]
    assert here.run(*ONE)["reused"]

    file.write_text("FACTOR = 3")
    os.utime(file, (0, 0))
    assert "has been edited since" in here.cksweep("export").err
    assert statuses(here.run(*ONE, "--trials", 5, status=1)) == {8: "wrong"}
    assert statuses(here.run(*ONE, status=1)) == {8: "wrong"}
    edit(demo / "kernel.cl", "2.0f", "3.0f")
    assert statuses(here.run(*ONE)) == {8: "ok"}


def test_an_edit_to_fixed_values_is_measured_again_and_a_moved_workspace_is_not(here, demo, monkeypatch):
    edit(demo / "program.py", "import math", "import math, pathlib\nimport numpy as np")
    values = "values=lambda: np.load(pathlib.Path(__file__).with_name('x.npy'))"
    edit(demo / "program.py", '"x": Tensor((p.width,))', f'"x": Tensor((p.width,), {values})')
    for value in (1, 2):
        np.save(demo / "x.npy", np.full(1000, value))
        assert not here.run(*ONE, "--save", "out.npz")["reused"]
        assert np.load("out.npz")["y"][0] == 2 * value
    monkeypatch.chdir(shutil.move(here.folder, here.folder.with_name("moved")))
    assert here.run(*ONE)["reused"]


def test_fresh_computes_the_reference_again(here, demo):
    """Nothing can tell that a reference reads a variable, so this is the way out."""
    edit(demo / "program.py", ANSWER, 'float(__import__("os").environ["FACTOR"]) * data["x"]')
    assert statuses(here.run(*ONE, FACTOR=3, status=1)) == {8: "wrong"}
    assert statuses(here.run(*ONE, "--fresh", FACTOR=2)) == {8: "ok"}


@pytest.mark.parametrize(
    ("directive", "header", "options", "variables"),
    [
        ("#include <f.h>", "include/f.h", "-I include", {}),
        ('#include "f.h"', "programs/demo/more/f.h", "-Imore", {}),
        ("#include <f.h>", "include/f.h", "", {"PYOPENCL_BUILD_OPTIONS": "-Iinclude"}),
        ("#include <f.h>", "programs/demo/f.h", "", {}),
        ("#define NAME <f.h>\n#include NAME", "include/f.h", "-I include", {}),
    ],
)
@pytest.mark.slow
def test_an_edit_to_a_header_is_measured_again(here, demo, directive, header, options, variables):
    file = here.write(header, "#define FACTOR 2.0f\n")
    edit(demo / "kernel.cl", "2.0f", "FACTOR")
    edit(demo / "kernel.cl", "__kernel", f"{directive}\n__kernel")
    edit(demo / "program.yaml", "    source:", f"    options: '{options}'\n    source:")
    assert statuses(here.run(*ONE, **variables)) == {8: "ok"}
    file.write_text("#define FACTOR 3.0f\n")
    assert statuses(here.run(*ONE, status=1, **variables)) == {8: "wrong"}


def test_words_and_unused_files_change_no_key(here, demo, pocl):
    here.write("programs/common/used.py", "")
    edit(demo / "program.py", "import math", "import math\nfrom ..common import used")

    def keys():
        return [task_for(name, pocl)[1].key for name in ("demo", "softmax")]

    before = keys()
    for name in ("common/unused.py", "common/unused.h", "demo/plot.py", "demo/notes.txt"):
        here.write(f"programs/{name}", "unused = 1")
    edit(demo / "program.yaml", "length of x and y", "the length")
    edit(demo / "program.yaml", "summary: y = 2x", "summary: doubles\nlabel: 'n={width}'")
    edit(demo / "program.yaml", "One element a work-item.", "Simple.")
    edit(demo / "program.yaml", "[CK_WIDTH]", "[CK_WIDTH, CK_N]")
    assert keys() == before


def test_a_drivers_variables_count_for_that_driver_alone(here, demo):
    here.run(*ONE)
    assert here.run(*ONE, CL_CONFIG_CPU_TARGET_ARCH="corei7", POCL_KERNEL_CACHE=1)["reused"]
    assert not here.run(*ONE, POCL_WORK_GROUP_SPECIALIZATION=0)["reused"]
    variables = {"CL_CONFIG_CPU_TARGET_ARCH": "corei7", "CUDA_VISIBLE_DEVICES": "1", "HOME": "/"}
    assert driver_variables(variables, "Intel(R) OpenCL") == {"CL_CONFIG_CPU_TARGET_ARCH": "corei7"}
    assert driver_variables(variables, "NVIDIA CUDA") == {}


def test_fewer_cores_are_measured_again(here, demo):
    cores = os.sched_getaffinity(0)
    if len(cores) < 2:
        pytest.skip("needs two cores")
    here.run(*ONE)
    os.sched_setaffinity(0, [min(cores)])
    try:
        result = here.run(*ONE)
    finally:
        os.sched_setaffinity(0, cores)
    assert not result["reused"]
    assert result["device"]["environment"]["cores"] == str(min(cores))
    assert here.run(*ONE)["reused"]


@pytest.mark.parametrize("restriction", [[], ["--variant", "plain"]])
def test_fresh_voids_the_records_of_every_budget(here, demo, restriction):
    voided = here.run("demo", *restriction, "--trials", 1)
    fresh = here.run("demo", *restriction, "--trials", 2, "--fresh")
    again = here.run("demo", *restriction, "--trials", 1)
    assert again["trials"] == fresh["trials"][:1] != voided["trials"]
    assert again["best"]["samples_s"] != voided["best"]["samples_s"]


def test_a_restricted_fresh_run_voids_no_more_than_it_measures(here, demo):
    whole = here.run("demo", "--trials", 1)
    here.run("demo", "--set", "WG=1", "--fresh")
    assert here.run("demo", "--trials", 1) == whole | {"reused": True}


def test_a_later_disqualification_reaches_the_other_budgets(here, demo):
    """This kernel has a fault that shows only on some days, which are those with this variable."""
    edit(demo / "program.yaml", "[1, 2, 4, 8, 16, 32, 64]", "[4, 8]")
    edit(demo / "program.py", '"y", p.width]', '"y", p.width - (group == 8 and "BAD_DAY" in os.environ)]')
    edit(demo / "program.py", "import math", "import math, os")
    assert here.run("demo", "--trials", 1)["best"]["config"] == {"WG": 8}
    assert statuses(here.run("demo", "--trials", 2)) == {8: "ok", 4: "ok"}
    (device,) = (path for path in Path("results/store").iterdir() if path.is_dir())
    transfers = here.write(device / "transfers-0.json", "{}")
    here.run("demo", "--set", "WG=8", "--fresh", BAD_DAY=1, status=1)
    assert not transfers.exists()
    for record in map(read_record, Path("results").glob("store/*/demo/*/*.json")):
        assert record.trials[0].status == "wrong"
        assert not record.best or (record.best.config, record.best.ties) == ({"WG": 4}, [])
    assert here.run("demo", "--trials", 1, status=1)["best"] is None
    assert here.run("demo", "--trials", 2)["best"]["config"] == {"WG": 4}
