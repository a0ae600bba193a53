summary: Batched matrix-vector product, y = alpha a x + beta y
tensors: >-
  a is [batch, height, width], x is [batch, width] and y is [batch, height]. With trans, x and y swap their
  lengths; that is nntrainer's sgemv.
label: "{height}x{width}"
dtypes: [float32, float16]

inputs:
  height: {help: rows of a, default: 1024, aliases: [m], variables: [CK_HEIGHT]}
  width: {help: columns of a, default: 1024, aliases: [n], variables: [CK_WIDTH]}
  batch: {help: independent products, default: 1, variables: [CK_BSIZE, CK_BATCH]}
  trans: {help: use a transposed, type: bool, default: false, variables: [CK_GEMV_TRANS]}
  alpha: {help: factor of the product, type: float, default: 1, variables: [CK_GEMV_ALPHA]}
  beta: {help: factor of the old y; at 0 y is not read, type: float, default: 0, variables: [CK_GEMV_BETA]}

variants:
  skinny:
    summary: LANES work-items, in each of SPLIT groups, share the terms of a sum.
    source: skinny.cl
    devices: [gpu, accelerator]
    parameters:
      LANES: [1, 2, 4, 8, 16, 32, 64, 128, 256]
      COLUMNS: [1, 2, 4, 8, 16, 32, 64]
      VW: [1, 4, 8]
      SPLIT: [1, 2, 4, 8, 16, 32, 64]
  rows:
    summary: A work-item reads ROWS rows of a side by side, for BAND elements of y.
    source: rows.cl
    devices: [cpu]
    parameters:
      VW: [4, 8, 16]
      ROWS: [1, 2, 4, 8]
      BAND: [16, 64, 256, 1024, 4096, 16384]
      SPLIT: [1, 2, 4, 8, 16, 32, 64]
  baseline:
    summary: One element a work-item.
    source: baseline.cl
    parameters:
      WG: [1, 16, 64, 256]
