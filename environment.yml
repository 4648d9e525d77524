# A CPU-only install: conda env create -f environment.yml && conda activate crfi-monai
# With an NVIDIA GPU, replace pytorch-cpu with pytorch-gpu.
name: crfi-monai
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  # The cap repeats that of pyproject.toml, which gives its reason. Without it, pip would install PyPI's CUDA build.
  - pytorch-cpu<2.16
  # pip compiles pyjpegls, a dependency of highdicom that has no wheel after Python 3.13.
  - cxx-compiler
  - pip
  - pip:
      - .
