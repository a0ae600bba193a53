summary: Batched matrix product, c = alpha a b + beta c
label: "{m}x{n}x{k}"
dtypes: [float32, float16]

inputs:
  m: {help: rows of c, default: 512, aliases: [height], variables: [CK_HEIGHT, CK_GEMM_M, CK_CLBLAST_MSIZE]}
  n: {help: columns of c, default: 512, aliases: [width], variables: [CK_WIDTH, CK_GEMM_N, CK_CLBLAST_NSIZE]}
  k: {help: terms in each sum, default_from: n, variables: [CK_GEMM_K, CK_CLBLAST_KSIZE]}
  batch: {help: independent products, default: 1, variables: [CK_BSIZE, CK_BATCH]}
  alpha: {help: factor of the product, type: float, default: 1, variables: [CK_GEMM_ALPHA]}
  beta: {help: factor of the old c; at 0 c is not read, type: float, default: 0, variables: [CK_GEMM_BETA]}
  trans_a: {help: "a is stored as [batch, K, M]", type: bool, default: false, variables: [CK_GEMM_TRANS_A]}
  trans_b: {help: "b is stored as [batch, N, K]", type: bool, default: false, variables: [CK_GEMM_TRANS_B]}

variants:
  skinny:
    summary: For at most 8 rows; reads b once.
    source: skinny.cl
    parameters:
      LANES: [1, 2, 4, 8, 16, 32, 64, 128, 256]
      COLUMNS: [1, 2, 4, 8, 16, 32, 64]
      VW: [1, 4, 8, 16]
  tiled:
    summary: Tiles in local memory, blocks in registers, optionally split along K.
    source: tiled.cl
    devices: [gpu, accelerator]
    parameters:
      BM: [16, 32, 64, 128, 256]
      BN: [16, 32, 64, 128, 256]
      BK: [8, 16, 32]
      TM: [4, 8, 16]
      TN: [4, 8, 16]
      SPLIT: [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64]
  packed:
    summary: Packs panels of b (and of a, if PACK) for a block of vector registers.
    source: packed.cl
    devices: [cpu]
    parameters:
      VW: [4, 8, 16]
      MR: [2, 4, 5, 6, 8, 12, 14]
      NV: [1, 2, 3, 4, 5]
      KC: [128, 256, 512, 1024, 2048]
      MSPLIT: [1, 2, 4, 8, 16, 32, 64]
      PACK: [0, 1]
  baseline:
    summary: One element a work-item.
    source: baseline.cl
    parameters:
      WG: [1, 16, 64, 256]
