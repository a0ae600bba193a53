from snakemake.utils import min_version

from cksweep.sweep import Sweep

min_version("9.0")

sweep = Sweep(workflow)


rule all:
    default_target: True
    input:
        sweep.reports,
        sweep.tables,
        sweep.trigger,


include: "workflow/rules/sweep.smk"


onstart:
    sweep.start()


onsuccess:
    sweep.finish(complete=True)


onerror:
    sweep.finish(complete=False)
