# The dependencies as conda packages, with conda-forge's PoCL: the way to a CPU device on macOS and ARM.
# conda env create -f env/conda.yaml && conda activate cksweep && pip install .
name: cksweep
channels: [conda-forge]
dependencies:
  - python>=3.11
  - pip
  - numpy>=2.2
  - pyopencl>=2025.1
  - pocl
