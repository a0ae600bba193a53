# The limits that every sweep sets its results against.
budget: {trials: 2, seconds: 10}
problems:
  - {program: roofline, name: launch latency, width: 1, steps: 0}
  - {program: roofline, name: bandwidth, width: 33554432, steps: 0}
  - {program: roofline, name: arithmetic peak, width: 1048576, steps: 8192}
