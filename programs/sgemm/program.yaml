summary: Batched matrix product, c = alpha a b + beta c
tensors: a is [batch, m, k], b is [batch, k, n] and c is [batch, m, n].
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
    family: skinny
    summary: For at most 8 rows; reads b once.
  hopper_f16:
    family: hopper_f16
  f16x3:
    family: f16x3
    parameters:
      SWAP: [0, 1]
      PRESPLIT: [0, 1]
  mma_f16:
    family: mma_f16
  tf32_bf16:
    family: tf32_bf16
  tiled:
    family: tiled
  tf32x3:
    family: tf32x3
  image:
    family: image
  image_half:
    family: image_half
  packed:
    family: packed
    summary: Packs panels of b (and of a, if PACK) for a block of vector registers.
    parameters:
      PACK: [0, 1]
  baseline:
    family: baseline
    source: baseline.cl
