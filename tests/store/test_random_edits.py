"""After any series of edits and accidents, a workspace answers as a new folder would, and wastes nothing."""

import os
import random
import shutil
import signal
import subprocess
import sys

import pytest
from helpers import statuses, variables, wait_until

GROUPS = [2, 4, 8]
# Each file that matters, with a number in it. The kernel is right where its factor is the reference's.
FILES = {
    "include/broken.h": "#define BROKEN {}\n",
    "programs/edited/kernel.cl": """#include <broken.h>
__kernel void k(__global const float *x, __global float *y) {{
    y[get_global_id(0)] = (WG == BROKEN ? 0 : {}) * x[get_global_id(0)];
}}
""",
    "programs/edited/lib/scale.py": "SCALE = {}\n",
    "data/factor.txt": "{}\n",
}
NUMBERS = dict(zip(FILES, ([0, 4, 8], [2, 4], [1, 2], [2, 1]), strict=True))
READ_LATE = "data/factor.txt"
PROGRAM = """
from pathlib import Path
from cksweep.api import Launch, Tensor
from .lib.scale import SCALE
tensors = lambda p: {"x": Tensor((64,)), "y": Tensor((64,), "out")}
reference = lambda p, data: {"y": SCALE * float(Path("data/factor.txt").read_text()) * data["x"]}
flops = lambda p: 64
launches = lambda p, variant, config, device: [Launch("k", ["x", "y"], [64], [config["WG"]])]
"""
DESCRIPTION = """
summary: edit {}
variants: {{plain: {{source: kernel.cl, options: -I include, parameters: {{WG: [2, 4, 8]}}}}}}
"""


class Model:
    """What the workspace holds, and what has been measured of it."""

    def __init__(self, here, rng):
        self.here, self.rng = here, rng
        self.numbers = {name: values[0] for name, values in NUMBERS.items()}
        self.variables, self.budget, self.restriction = {}, [], []
        self.measured = {}  # by all that the key holds: the late file's number, and the groups tried
        self.answered = set()  # the commands given since those last changed
        here.write("programs/edited/program.py", PROGRAM)
        self.reword()
        for name, number in self.numbers.items():
            here.write(name, FILES[name].format(number))

    def edit_a_file(self):
        name = self.rng.choice(list(FILES))
        self.numbers[name] = self.rng.choice([n for n in NUMBERS[name] if n != self.numbers[name]])
        os.utime(self.here.write(name, FILES[name].format(self.numbers[name])), (0, 0))

    def reword(self):
        self.here.write("programs/edited/program.yaml", DESCRIPTION.format(self.rng.random()))
        self.here.write("programs/common/unused.py", f"N = {self.rng.random()}")

    def set_a_variable(self):
        self.variables = self.rng.choice([{}, {}, {"CK_SEED": 3}, {"POCL_WORK_GROUP_SPECIALIZATION": 0}])

    def set_a_budget(self):
        self.budget = ["--trials", self.rng.choice([1, 2, 3])]

    def restrict(self):
        self.restriction = self.rng.choice([[], ["--variant", "plain"], ["--set", "WG=4"], ["--set", "WG=8"]])

    def kill(self):
        """Ends a fresh run of the whole space, after its first trial."""
        before = len(self.here.events("trial"))
        command = [sys.executable, "-m", "cksweep", "run", "edited", "--fresh"]
        with variables(**self.variables), subprocess.Popen(command, stdout=subprocess.DEVNULL) as run:
            wait_until(lambda: len(self.here.events("trial")) > before)
            run.send_signal(self.rng.choice([signal.SIGKILL, signal.SIGHUP]))
        finished = {trial["config"]["WG"] for trial in self.new_trials(before)}
        self.measured[self.key] = self.numbers[READ_LATE], finished
        self.answered = {asked for asked in self.answered if asked[0] != self.key}

    @property
    def key(self):
        return *(n for name, n in self.numbers.items() if name != READ_LATE), *self.variables

    def new_trials(self, before):
        journal = max(self.here.journals(), key=lambda path: path.stat().st_mtime_ns)
        added = len(self.here.events("trial")) - before
        return self.here.events("trial", journal)[-added:] if added else []

    def right_groups(self):
        broken, factor, scale, late = self.numbers.values()
        return {group for group in GROUPS if factor == scale * late and group != broken}

    def run(self, *flags):
        done = self.here.run("edited", *self.restriction, *flags, status=None, **self.variables)
        tried = statuses(done)
        assert tried == {group: "ok" if group in self.right_groups() else "wrong" for group in tried}
        assert (done["status"] == "ok") == ("ok" in tried.values())
        assert not done["best"] or tried[done["best"]["config"]["WG"]] == "ok"
        return done

    def check(self):
        late, known = self.measured.get(self.key, (None, set()))
        if late != self.numbers[READ_LATE]:
            known = set()
            self.answered = {asked for asked in self.answered if asked[0] != self.key}
        before = len(self.here.events("trial"))
        result = self.run(*self.budget)
        new = [trial["config"]["WG"] for trial in self.new_trials(before)]
        assert sorted(new) == sorted(statuses(result).keys() - known)
        asked = self.key, *self.budget, *self.restriction
        assert result["reused"] or asked not in self.answered
        assert not (result["reused"] and new)
        self.measured[self.key] = self.numbers[READ_LATE], known | set(new)
        self.answered.add(asked)

        shutil.rmtree("new", ignore_errors=True)
        anew = self.run("--results", "new")
        assert not anew["reused"]
        assert statuses(result).items() <= statuses(anew).items()


@pytest.mark.parametrize("seed", [0, 1, 2])
@pytest.mark.slow
def test_a_workspace_agrees_with_a_new_folder(here, seed):
    rng = random.Random(seed)
    model = Model(here, rng)
    edits = [model.edit_a_file] * 4 + [model.set_a_budget, model.restrict] * 2
    edits += [model.reword, model.set_a_variable, model.kill]
    model.check()
    for change in rng.sample(edits, len(edits)):
        change()
        model.check()
