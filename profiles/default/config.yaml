cores: 1                 # tuning jobs are limited by their devices instead
scheduler: greedy
keep-going: true         # one failing device must not stop the others
rerun-incomplete: true
nolock: true             # cksweep's own locks are freed when a run is killed
rerun-triggers: [mtime]  # a result's path already holds everything it depends on
show-failed-logs: true
