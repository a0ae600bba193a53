summary: Inner product (a fully connected layer), with scales and post-operations; forward or backward
tensors: >-
  x is [batch, channels], w is [out_channels, channels], and bias and scales are [out_channels]; they give
  y = (x w' + bias) * scale + sum * y, then the ReLU or the activation. backward_data takes dy and w, and gives dx. backward_weights
  takes x and dy, and gives dw and dbias. Scales and post-operations are forward only, and so is int8. There x is
  uint8, w is int8, and the sums and bias are int32; scales and post-operations are computed in float32, and an
  integer y is rounded to nearest even and saturated.
label: "{batch}x{channels} to {out_channels}"
dtypes: [float32, float16, int8]

inputs:
  batch: {help: rows of x and y, default: 32, variables: [CK_BSIZE, CK_BATCH, CK_IN_SHAPE_N]}
  channels: {help: inputs in a row, default: 1024, aliases: [width], variables: [CK_WIDTH, CK_IP_CHANNELS]}
  out_channels: {help: outputs in a row, default: 1000, aliases: [height], variables: [CK_HEIGHT, CK_OUT_SHAPE_C]}
  bias: {help: add a bias or give its gradient, type: bool, default: true, variables: [CK_IP_BIAS]}
  scale_mode:
    help: one scale, or one for each output channel, made from `scale` as benchdnn does
    type: choice
    choices: [common, per_oc]
    spellings: {none: common, per_channel: per_oc}
    default: common
    variables: [CK_IP_SCALE_MODE]
  scale: {help: factor of the biased product, type: float, default: 1, variables: [CK_IP_SCALE]}
  sum: {help: factor of the old y; at 0 y is not read, type: float, default: 0, variables: [CK_IP_SUM]}
  relu: {help: clamp at zero, type: bool, default: false, variables: [CK_IP_RELU]}
  relu_first: {help: the ReLU comes before the sum, type: bool, default: false, variables: [CK_IP_RELU_FIRST]}
  activation:
    help: a function in place of the ReLU, for floats; forward only
    type: choice
    choices: [none, relu6, hard_swish, silu, gelu, gelu_tanh]
    spellings: {hardswish: hard_swish, swish: silu}
    default: none
    variables: [CK_IP_ACTIVATION]
    optional: true
  out_type:
    help: the type of y; auto is the dtype, and int32 for int8, which alone has a choice
    type: choice
    choices: [auto, float32, float16, int32, int8, uint8]
    spellings: {f32: float32, f16: float16, s32: int32, s8: int8, u8: uint8}
    default: auto
    variables: [CK_OUT_TYPE]
  direction:
    help: which pass; with benchdnn's spellings too, only `bias` says whether there is one
    type: choice
    choices: [forward, backward_data, backward_weights]
    spellings:
      {fwd_b: forward, fwd_d: forward, fwd_i: forward, bwd_d: backward_data, bwd_w: backward_weights,
       bwd_wb: backward_weights}
    default: forward
    variables: [CK_DIRECTION]

variants:
  skinny:
    family: skinny
    devices: [gpu, accelerator]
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
  rows:
    family: rows
  packed:
    family: packed
    summary: Packs panels for a block of vector registers; w is packed ahead.
    parameters:
      PACK: [0, 1]
  hopper_int8:
    family: hopper_int8
    traits: {dtypes: [int8]}
  mma_int8:
    family: mma_int8
    traits: {dtypes: [int8]}
  int8_dot:
    family: int8_dot
    traits: {dtypes: [int8]}
  int8_teams:
    family: int8_teams
    traits: {dtypes: [int8]}
  int8_cpu:
    family: int8_cpu
    traits: {dtypes: [int8]}
  baseline:
    family: baseline
    source: baseline.cl
    traits: {dtypes: [float32, float16, int8]}
