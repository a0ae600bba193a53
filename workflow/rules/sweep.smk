# A record's path holds a digest of everything it depends on, so only tasks without one get a job.
# A job leaves a receipt whether or not it succeeds, so that a failed device blocks no other; the sweep's
# end shows its log and exits 1. Records and journals are not declared: Snakemake would delete them.


wildcard_constraints:
    device="[^/]+",
    key="[0-9a-f]+",
    budget="[0-9a-f]+",


localrules:
    trigger,
    report,


rule trigger:
    output:
        touch(sweep.trigger),


rule tune:
    input:
        sweep.after_start,
    output:
        temp(touch(sweep.receipts / "{device}" / "{program}-{key}-{budget}")),
    log:
        sweep.logs / "{device}" / "{program}-{key}-{budget}.log",
    conda:
        "../../env/conda.yaml"
    threads: 0  # devices, not cores, limit how many run at once
    resources:
        **sweep.resources,
    params:
        python=sweep.python,
        plan=sweep.plan_file,
        record=sweep.record,
    shell:
        "{params.python:q} -P -m cksweep.jobs tune {params.plan:q} {params.record:q} 2> {log:q} || true"


rule tune_on_node:
    input:
        sweep.after_start,
    output:
        temp(touch(sweep.receipts / "{device}" / "all")),
    log:
        sweep.logs / "{device}" / "all.log",
    conda:
        "../../env/conda.yaml"
    threads: 0
    resources:
        **sweep.resources,
    params:
        python=sweep.python,
        plan=sweep.plan_file,
    shell:
        "{params.python:q} -P -m cksweep.jobs tune_all {params.plan:q} {wildcards.device:q} 2> {log:q} || true"


rule transfer:
    input:
        sweep.tunings,
        sweep.after_start,
    output:
        temp(touch(sweep.receipts / "{device}" / "transfer")),
    log:
        sweep.logs / "{device}" / "transfer.log",
    conda:
        "../../env/conda.yaml"
    threads: 0
    resources:
        **sweep.resources,
    params:
        python=sweep.python,
        plan=sweep.plan_file,
    shell:
        "{params.python:q} -P -m cksweep.jobs transfer {params.plan:q} {wildcards.device:q} 2> {log:q} || true"


rule report:
    input:
        sweep.tunings,
        sweep.transfers,
        sweep.trigger,
    output:
        report(sweep.reports[1], category="Report"),
        report(sweep.reports[0], category="Report"),
        report(sweep.tables[0], category="Tables"),
        sweep.tables[1:],
    log:
        sweep.logs / "report.log",
    conda:
        "../../env/conda.yaml"
    params:
        python=sweep.python,
        plan=sweep.plan_file,
    shell:
        "{params.python:q} -P -m cksweep.jobs report {params.plan:q} 2> {log:q}"
