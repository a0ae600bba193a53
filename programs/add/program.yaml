summary: Element-wise sum, z = x + y
tensors: x, y and z are [batch, height, width].
label: "{batch}x{height}x{width}"
dtypes: [float32, float16]

inputs:
  width: {help: elements in a row, default: 65536, variables: [CK_WIDTH]}
  height: {help: rows, default: 1, variables: [CK_HEIGHT]}
  batch: {help: matrices, default: 1, variables: [CK_BSIZE, CK_BATCH]}

variants:
  wide:
    summary: Neighbouring work-items take neighbouring vectors, HELD at a time.
    source: add.cl
    devices: [gpu, accelerator]
    parameters:
      WG: [16, 64, 128, 256, 512]
      HELD: [1, 2, 4, 8]
      VW: [1, 4, 8]
      TURNS: [1, 2, 4]
  vector:
    summary: A work-item runs through TURNS times HELD vectors.
    source: add.cl
    devices: [cpu]
    parameters:
      VW: [4, 8, 16]
      HELD: [1, 2, 4, 8]
      TURNS: [16, 256, 4096, 65536]
  baseline:
    summary: One element a work-item.
    source: add.cl
    parameters:
      WG: [1, 16, 64, 256]
