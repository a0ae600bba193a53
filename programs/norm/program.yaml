summary: LayerNorm or RMSNorm along each row
tensors: >-
  x and y are [batch, height, width], and weight and bias are [width]. The kind layer gives
  y = (x - mean) / sqrt(variance + epsilon) * weight + bias. The kind rms has no bias, and takes the mean as 0.
  For layer, the seeded rows have a mean far from 0, so that a kernel which loses their variance is wrong.
label: "{batch}x{height}x{width}"
dtypes: [float32, float16]

inputs:
  width: {help: elements in a row, default: 1024, variables: [CK_WIDTH]}
  height: {help: rows, default: 256, variables: [CK_HEIGHT]}
  batch: {help: matrices of such rows, default: 1, variables: [CK_BSIZE, CK_BATCH]}
  kind:
    help: LayerNorm or RMSNorm
    type: choice
    choices: [layer, rms]
    spellings: {layernorm: layer, layer_norm: layer, rmsnorm: rms, rms_norm: rms}
    default: layer
    variables: [CK_NORM_KIND]
  epsilon: {help: added to the variance, type: float, min: 0, default: 1.0e-5, variables: [CK_NORM_EPSILON]}

variants:
  teams:
    summary: A team of LANES work-items takes a row, and keeps it in registers if HOLD.
    source: teams.cl
    devices: [gpu, accelerator]
    parameters:
      LANES: [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024]
      TEAMS: [1, 2, 4, 8, 16, 32, 64]
      VW: [1, 4, 8]
      HOLD: [0, 1]
  vector:
    summary: A work-item runs along BAND rows.
    source: vector.cl
    devices: [cpu]
    parameters:
      VW: [4, 8, 16]
      BAND: [1, 4, 16, 64, 256]
  baseline:
    family: baseline
    summary: One row a work-item.
    source: baseline.cl
