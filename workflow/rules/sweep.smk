# A record's path holds a digest of everything it depends on, so a missing file is the only
# reason to tune. The journal is not declared: Snakemake would delete it when a job fails.


rule trigger:
    output:
        touch(sweep.trigger),


rule tune:
    input:
        sweep.reasons_to_redo,
    output:
        record=sweep.record_pattern,
    log:
        sweep.logs / "{device}" / "{program}-{key}-{budget}.log",
    wildcard_constraints:
        key="[0-9a-f]+",
        budget="[0-9a-f]+",
    conda:
        "../../env/conda.yaml"
    threads: 0  # devices, not cores, limit how many run at once
    resources:
        **sweep.resources,
    params:
        python=sweep.python,
        plan=sweep.plan_file,
    shell:
        "{params.python:q} -P -m cksweep.jobs tune {params.plan:q} {output.record:q} 2> {log:q}"


rule report:
    input:
        sweep.records,
        sweep.trigger,
    output:
        sweep.reports,
        sweep.tables,
    log:
        sweep.logs / "report.log",
    conda:
        "../../env/conda.yaml"
    params:
        python=sweep.python,
        plan=sweep.plan_file,
    shell:
        "{params.python:q} -P -m cksweep.jobs report {params.plan:q} 2> {log:q}"
