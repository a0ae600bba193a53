"""Sweeps through Snakemake's cluster-generic executor. Each node is this machine under another name."""

import os
import sys

import pytest

from cksweep.devices.cluster import Cluster, confirm, on_node
from cksweep.errors import BadInput, DeviceError

# Only a node has a driver. `big` allows larger groups than `small`, and `down` takes no jobs.
ON_NODE = """#!/bin/sh
node=$1; shift
[ "$node" != down ] || { echo "down is not responding" >&2; exit 1; }
echo "a prolog's greeting"
echo "$node" >> visits
[ "$node" != small ] || export POCL_MAX_WORK_GROUP_SIZE=16
OCL_ICD_VENDORS=$NODE_DRIVER exec "$@"
"""
PROFILE = """
executor: cluster-generic
cluster-generic-submit-cmd: ./on-node {resources.node_name} bash
jobs: 4
seconds-between-status-checks: 1
set-resources: {tune_on_node: {launcher: "'./on-node'"}}
"""


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.mark.slow
def test_each_job_runs_on_its_devices_node(here, demo, pocl):
    pytest.importorskip("snakemake_executor_plugin_cluster_generic")
    here.experiment("problems: [{program: demo, width: [64, 100]}]\nportability: true\n")
    script(here.folder / "on-node", ON_NODE)
    script(here.folder / "profiles" / "mine" / "config.yaml", PROFILE)
    login = {"OCL_ICD_VENDORS": "none.so", "NODE_DRIVER": pocl.library, "CKSWEEP_NODES": "big, small,down"}
    done = here.snakemake("all", "--profile", "profiles/mine", "--config", "trials=2", **login)
    assert "node down: ./on-node failed: down is not responding" in done.err
    rows = here.table()
    assert [row["status"] for row in rows] == ["ok"] * 4
    assert {row["device"] for row in rows} == {on_node(pocl, node).id for node in ("big", "small")}
    assert here.table("transfer")
    # One survey, one job for both problems, and one for the other device's winners.
    assert sorted((here.folder / "visits").read_text().split()) == ["big"] * 3 + ["small"] * 3


@pytest.mark.slow
def test_an_executor_without_a_launcher_is_refused(here, demo):
    pytest.importorskip("snakemake_executor_plugin_cluster_generic")
    here.experiment("problems: [{program: demo}]\n")
    flags = ["--executor", "cluster-generic", "--cluster-generic-submit-cmd", "bash", "--jobs", "1"]
    assert "--profile profiles/slurm" in here.snakemake("all", *flags, status=2).err


def test_a_job_refuses_a_device_that_changed(pocl):
    confirm(on_node(pocl, "one"))
    with pytest.raises(DeviceError, match=r"no longer as it was found on one \(its driver was 0.9 and is "):
        confirm(on_node(pocl, "one").model_copy(update={"driver": "0.9"}))


def test_a_survey_that_srun_binds_to_one_core_finds_the_cpu_as_a_job_does(here, monkeypatch, pocl):
    script(here.folder / "srun", '#!/bin/sh\nshift\nSLURM_JOB_ID=1 exec taskset --cpu-list 0 "$@"\n')
    monkeypatch.setenv("CKSWEEP_NODES", "one")
    found = {device.id: device for device in Cluster("./srun", {}).devices()}
    expected = on_node(pocl, "one")
    assert found[expected.id].fingerprint() == expected.fingerprint()


@pytest.mark.parametrize(
    ("resources", "asked"), [({}, ["a1", "g2"]), ({"slurm_partition": "x"}, ["a1", "b1", "g2"])]
)
def test_slurm_gives_one_working_node_of_each_kind(here, monkeypatch, capsys, resources, asked):
    listing = """a2 idle all* 8 64 (null) zen\na1 alloc all* 8 64 (null) zen\nb1 idle other 4 64 (null) arm
g1 drain all* 8 64 gpu:2 zen\ng2 mix all* 8 64 gpu:2 zen"""
    script(here.folder / "bin" / "sinfo", f"#!/bin/sh\necho '{listing}'\n")
    monkeypatch.setenv("PATH", f"{here.folder / 'bin'}:{os.environ['PATH']}")
    with pytest.raises(DeviceError, match="no node has a usable device"):
        Cluster("false", resources).devices()
    assert f"devices of {', '.join(asked)}\n" in capsys.readouterr().err


@pytest.mark.parametrize("names", ["-x", "a;b", "n[1-4]"])
def test_a_nodes_name_is_never_an_option_or_a_command(monkeypatch, names):
    monkeypatch.setenv("CKSWEEP_NODES", names)
    with pytest.raises(BadInput, match="is not a node's name"):
        Cluster(sys.executable, {}).devices()
