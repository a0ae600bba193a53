# What the variants of several programs share. A variant takes all of this with `family: NAME`, and may then
# override any key, or any one parameter or trait.
families:
  baseline:
    summary: One element a work-item.
    parameters:
      WG: [1, 16, 64, 256]

  # The streaming kernels of layers/stream.h.
  wide:
    summary: Neighbouring work-items take neighbouring vectors, HELD at a time.
    devices: [gpu, accelerator]
    parameters:
      WG: [16, 64, 128, 256, 512]
      HELD: [1, 2, 4, 8]
      VW: [1, 4, 8]
      TURNS: [1, 2, 4]
  vector:
    summary: A work-item runs through TURNS times HELD vectors.
    devices: [cpu]
    parameters:
      VW: [4, 8, 16]
      HELD: [1, 2, 4, 8]
      TURNS: [16, 256, 4096, 65536]

  # The matrix cores. Each includes the layout.h of the program that uses it (see products/matrix.h), and
  # products/cores.py has its host side under the same name.
  skinny:
    summary: For at most 8 rows, or 64 of a tiny product; reads the other operand once.
    source: gpu/skinny.cl
    parameters:
      LANES: [1, 2, 4, 8, 16, 32, 64, 128, 256]
      COLUMNS: [1, 2, 4, 8, 16, 32, 64]
      VW: [1, 4, 8, 16]
      SPLIT: [1, 2, 4, 8, 16, 32]
  rows:
    summary: For at most 8 rows; reads the other operand once, several of its rows side by side.
    source: cpu/rows.cl
    devices: [cpu]
    parameters:
      VW: [4, 8, 16]
      ROWS: [1, 2, 4, 8]
      BAND: [16, 64, 256, 1024, 4096, 16384]
      SPLIT: [1, 2, 4, 8, 16, 32, 64]
  packed:
    source: cpu/packed.cl
    devices: [cpu]
    parameters:
      VW: [4, 8, 16]
      MR: [2, 4, 5, 6, 8, 12, 14]
      NV: [1, 2, 3, 4, 5]
      KC: [128, 256, 512, 1024, 2048]
      MSPLIT: [1, 2, 4, 8, 16, 32, 64]
  tiled:
    summary: Tiles in local memory, blocks in registers, optionally split along K.
    source: gpu/tiled.cl
    devices: [gpu, accelerator]
    parameters:
      BM: [16, 32, 64, 128, 256]
      BN: [16, 32, 64, 128, 256]
      BK: [8, 16, 32]
      TM: [4, 8, 16]
      TN: [4, 8, 16]
      SPLIT: &splits [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64]
  int8_teams:
    summary: int8; a team shares the terms of a block of sums, four to an instruction on NVIDIA and Adreno.
    source: gpu/int8_teams.cl
    devices: [gpu, accelerator]
    parameters: &teams
      TM: [1, 2, 4, 8]
      TN: [1, 2, 4, 8]
      LANES: [1, 2, 4, 8, 16, 32, 64, 128]
      TEAMS: [1, 2, 4, 8, 16, 32]
  int8_dot:
    summary: As int8_teams, with the integer dot products of OpenCL C 3.0.
    source: gpu/int8_teams.cl
    devices: [gpu, accelerator]
    needs: [cl_khr_integer_dot_product]
    options: -cl-std=CL3.0
    parameters: *teams
  int8_cpu:
    summary: int8; a block of sums in vector registers, with VNNI where the CPU has it.
    source: cpu/int8_cpu.cl
    devices: [cpu]
    parameters:
      TM: [1, 2, 3, 4, 5, 6, 7, 8, 12]
      TN: [1, 2, 3, 4]
      VW: [4, 8, 16]
  image:
    summary: Reads both operands through the texture cache, with no local memory; made for phones.
    source: phone/image.cl
    devices: [gpu]
    parameters: &texels
      TM: [4, 8]
      TN: [4, 8]
      WX: [2, 4, 8, 16, 32, 64]
      WY: [1, 2, 4, 8, 16]
  image_half:
    summary: The same for float16, summing 16 products at a time in half precision.
    source: phone/image.cl
    devices: [gpu]
    needs: [cl_khr_fp16]
    arithmetic: half arithmetic
    tolerance: 8
    parameters: *texels
  tf32_bf16:
    summary: On NVIDIA's matrix units; each product is one in TF32 and its correction in bfloat16.
    source: nvidia/tf32.cl
    devices: [gpu]
    needs: [nv_sm_80]
    arithmetic: tf32_bf16
    parameters: &warps
      BM: [32, 64, 128, 256]
      BN: [32, 64, 128, 256]
      BK: [16, 32, 64]
      WM: [32, 64]
      WN: [32, 64]
      STAGES: [2, 3, 4, 5]
      SPLIT: *splits
  tf32x3:
    summary: On NVIDIA's matrix units; each product is three in TF32.
    source: nvidia/tf32.cl
    devices: [gpu]
    needs: [nv_sm_80]
    arithmetic: tf32x3
    parameters: *warps
  mma_f16:
    summary: float16 on NVIDIA's matrix units, with float sums; rows must be multiples of 8.
    source: nvidia/mma_f16.cl
    devices: [gpu]
    needs: [nv_sm_80]
    parameters:
      BM: [64, 128, 256]
      BN: [64, 128, 256]
      BK: [32, 64]
      WM: [32, 64]
      WN: [32, 64]
      STAGES: [2, 3, 4, 5]
      SPLIT: *splits
  mma_int8:
    summary: int8 on NVIDIA's matrix units; rows must be multiples of 16.
    source: nvidia/mma_int8.cl
    devices: [gpu]
    needs: [nv_sm_80]
    parameters:
      BM: [32, 64, 128, 256]
      BN: [32, 64, 128]
      WM: [16, 32, 64]
      WN: [32, 64]
      STAGES: [2, 3, 4, 5]
  hopper_f16:
    summary: float16 on Hopper's copy engine and matrix units, with float sums.
    source: hopper/hopper.cl
    devices: [gpu]
    needs: [nv_sm_90a]
    parameters: &hopper
      BM: [64, 128, 192, 256]
      BN: [16, 32, 48, 64, 80, 96, 112, 128, 144, 160, 176, 192, 208, 224, 240, 256]
      STAGES: [2, 3, 4, 5, 6, 8, 12, 16]
      SPLIT: &hopper_splits [1, 2, 3, 4, 6, 8, 12, 16, 32]
      RESIDENT: [1, 2]
      ASYNC_STORES: [0, 1]
  hopper_int8:
    summary: int8 on Hopper's copy engine and matrix units.
    source: hopper/hopper.cl
    devices: [gpu]
    needs: [nv_sm_90a]
    parameters: *hopper
  f16x3:
    summary: On Hopper's matrix units; each product is three in float16, of scaled high and low halves.
    source: hopper/f16x3.cl
    devices: [gpu]
    needs: [nv_sm_90a]
    arithmetic: f16x3
    parameters:
      BM: [64, 128, 192]
      BN: [32, 48, 64, 80, 96, 112, 128]
      STAGES: [3, 4, 6]
      SPLIT: *hopper_splits
