summary: 2D convolution in NCHW, NHWC or NC4HW4, with groups, bias, a residual and an activation; forward or backward
tensors: >-
  x is [batch, channels, height, width], w is [out_channels, channels / groups, kernel_h, kernel_w] and bias is
  [out_channels]; they give y. backward_data takes dy and w, and gives dx. backward_weights takes x and dy, and
  gives dw and dbias. In the nhwc layout, x and y have their channels last and w is unchanged. In nc4hw4 they
  are [batch, ceil(channels / 4), height, width, 4], and as images their first three axes are one; channels that only
  fill the last four are ignored in x, and zero in y. These two layouts and int8 are forward only. In int8, which
  nc4hw4 lacks, x is uint8, w is int8, and the sums and bias are int32; y = (sums + bias) * scale is computed
  in float32, and an integer y is rounded to nearest even and saturated.
label: "{batch}x{channels}x{height}x{width} to {out_channels}, {kernel_h}x{kernel_w}"
dtypes: [float32, float16, int8]

inputs:
  batch: {help: images, default: 1, variables: [CK_BSIZE, CK_BATCH, CK_IN_SHAPE_N]}
  channels: {help: input channels, default: 32, variables: [CK_IN_SHAPE_C]}
  height: {help: input rows, default: 56, variables: [CK_HEIGHT, CK_IN_SHAPE_H]}
  width: {help: input columns, default: 56, variables: [CK_WIDTH, CK_IN_SHAPE_W]}
  out_channels: {help: filters, default_from: channels, variables: [CK_OUT_SHAPE_C]}
  kernel: {help: filter size, default: 3, shorthand: true, variables: [CK_CONV_KERNEL]}
  kernel_h: {default_from: kernel, variables: [CK_CONV_KERNEL_H]}
  kernel_w: {default_from: kernel, variables: [CK_CONV_KERNEL_W]}
  stride: {help: step between outputs, default: 1, max: 16384, shorthand: true, variables: [CK_CONV_STRIDE]}
  stride_h: {default_from: stride, max: 16384, variables: [CK_CONV_STRIDE_H]}
  stride_w: {default_from: stride, max: 16384, variables: [CK_CONV_STRIDE_W]}
  pad: {help: zeros on each side, default: 0, min: 0, max: 16384, shorthand: true, variables: [CK_CONV_PAD]}
  pad_h: {help: zeros above, default_from: pad, min: 0, max: 16384, variables: [CK_CONV_PAD_H]}
  pad_w: {help: zeros on the left, default_from: pad, min: 0, max: 16384, variables: [CK_CONV_PAD_W]}
  pad_bottom:
    {help: zeros below; if negative then rows left unused, default_from: pad_h, min: -16384, max: 16384,
     variables: [CK_CONV_PAD_BOTTOM]}
  pad_right:
    {help: likewise on the right, default_from: pad_w, min: -16384, max: 16384, variables: [CK_CONV_PAD_RIGHT]}
  padding:
    help: >-
      explicit takes the pads above and valid has none; same gives ceil(size / stride) outputs, with one zero
      less than the filter's extent in all and the larger half in front
    type: choice
    choices: [explicit, same, valid]
    default: explicit
    variables: [CK_CONV_PADDING]
  dilation:
    {help: step between taps; 1 is dense, default: 1, max: 16384, shorthand: true, variables: [CK_CONV_DILATION]}
  dilation_h: {default_from: dilation, max: 16384, variables: [CK_CONV_DILATION_H]}
  dilation_w: {default_from: dilation, max: 16384, variables: [CK_CONV_DILATION_W]}
  groups: {help: channel groups; as many as channels is depthwise, default: 1, variables: [CK_CONV_GROUPS]}
  bias: {help: add a bias or give its gradient, type: bool, default: true, variables: [CK_CONV_BIAS]}
  relu: {help: clamp at zero; forward only, type: bool, default: false, variables: [CK_CONV_RELU]}
  activation:
    help: a function in place of the ReLU, for floats; forward only
    type: choice
    choices: [none, relu6, hard_swish, silu, gelu, gelu_tanh]
    spellings: {hardswish: hard_swish, swish: silu}
    default: none
    variables: [CK_CONV_ACTIVATION]
    optional: true
  residual:
    {help: add the old y before the ReLU or the activation; forward only, type: bool, default: false,
     variables: [CK_CONV_RESIDUAL], optional: true}
  direction:
    help: which pass; with benchdnn's spellings too, only `bias` says whether there is one
    type: choice
    choices: [forward, backward_data, backward_weights]
    spellings:
      {fwd_b: forward, fwd_d: forward, fwd_i: forward, bwd_d: backward_data, bwd_w: backward_weights,
       bwd_wb: backward_weights}
    default: forward
    variables: [CK_DIRECTION]
  layout:
    {help: the order of the axes of x and y, type: choice, choices: [nchw, nhwc, nc4hw4], default: nchw,
     variables: [CK_CONV_LAYOUT], optional: true}
  storage:
    {help: for nc4hw4; what holds x and y, type: choice, choices: [buffer, image], default: buffer,
     variables: [CK_CONV_STORAGE], optional: true}
  scale_mode:
    help: for int8; one scale, or one for each output channel, made from `scale` as benchdnn does
    type: choice
    choices: [common, per_oc]
    spellings: {none: common, per_channel: per_oc}
    default: common
    variables: [CK_CONV_SCALE_MODE]
    optional: true
  scale:
    {help: for int8; the factor of the biased sums, type: float, default: 1, variables: [CK_CONV_SCALE],
     optional: true}
  out_type:
    help: the type of y; auto is the dtype, and int32 for int8, which alone has a choice
    type: choice
    choices: [auto, float32, float16, int32, int8, uint8]
    spellings: {f32: float32, f16: float16, s32: int32, s8: int8, u8: uint8}
    default: auto
    variables: [CK_OUT_TYPE]
    optional: true

# variants.py says what each trait means. The likelier winners come first, since a search starts in this order.
variants:
  depthwise:
    summary: Forward, for one input channel a group; a block of outputs in registers.
    source: depthwise.cl
    devices: [gpu, accelerator]
    traits: {directions: [forward], layouts: [nchw], only: depthwise}
    parameters:
      TH: [1, 2, 4, 7, 8, 14]
      TW: [1, 2, 4]
      WG: [16, 32, 64, 128, 256]
  depthwise_nhwc:
    summary: Forward in nhwc, for one input channel a group; vectors of channels.
    source: depthwise_nhwc.cl
    traits: {directions: [forward], layouts: [nhwc], only: depthwise}
    parameters:
      VW: [1, 2, 4, 8]
      TH: [1, 2, 4, 7]
      TW: [1, 2, 4, 7]
      ROLLED: [0, 1]
      WG: [1, 16, 64, 128, 256]
  grouped_nhwc:
    summary: Forward in nhwc, for groups of 4 to 32 channels; 4 filters at a row of pixels in registers.
    source: grouped_nhwc.cl
    devices: [gpu, accelerator]
    traits: {directions: [forward], layouts: [nhwc], only: grouped}
    parameters:
      TW: [1, 2, 4, 7, 8, 14]
      ROWS_AT_ONCE: [1, 3]
      WG: [16, 64, 128, 256]
  depthwise_cpu:
    summary: Forward, for one input channel a group; vectors along a padded copy of the rows.
    source: bands_cpu.cl
    devices: [cpu]
    traits: {directions: [forward], layouts: [nchw], only: depthwise}
    parameters:
      VW: [4, 8, 16]
      ROWS: [1, 4, 8, 16, 32, 64, 128]
  few_channels_cpu:
    summary: Forward, for up to 8 input channels a group, as a first layer has; the same, for several filters at once.
    source: bands_cpu.cl
    devices: [cpu]
    traits: {directions: [forward], layouts: [nchw], only: few_channels}
    parameters:
      VW: [4, 8, 16]
      FILTERS: [1, 2, 4, 6, 8]
      ROWS: [1, 2, 4, 8, 16]
  hopper_f16:
    family: hopper_f16
    summary: Forward; float16 on Hopper's copy engine and matrix units, with float sums.
    traits: {directions: [forward], dtypes: [float16], reading: runs_of_8_bytes}
  f16x3:
    family: f16x3
    traits: {dtypes: [float32]}
  mma_f16:
    family: mma_f16
    summary: Forward; float16 on NVIDIA's matrix units, with float sums.
    traits: {directions: [forward], dtypes: [float16], reading: runs_of_16_bytes}
  tf32_bf16:
    family: tf32_bf16
    traits: {dtypes: [float32]}
  winograd:
    summary: Forward, for 3x3 filters with stride 1; Winograd's F(TILE x TILE, 3x3), with vectors of channels.
    source: winograd.cl
    devices: [cpu]
    arithmetic: Winograd
    tolerance: 4
    traits: {directions: [forward], only: winograd}
    parameters:
      TILE: [2, 4]
      VW: [4, 8, 16]
      MR: [2, 4, 5, 6, 7, 12, 14]
      NV: [1, 2, 4]
      MOST_TILES: [4, 8, 16, 32, 64]
      MSPLIT: [1, 2, 4, 16]
  pointwise:
    family: tiled
    summary: For 1x1 filters with stride 1 and no padding; the tiled matrix product, with vector loads of x.
    traits: {only: pointwise}
  implicit:
    family: tiled
    summary: Implicit GEMM; the tiled matrix product gathers its input from x, or from dy for backward_data.
    traits: {reading: windows}
  tf32x3:
    family: tf32x3
    traits: {dtypes: [float32]}
  hopper_int8:
    family: hopper_int8
    traits: {directions: [forward], dtypes: [int8], reading: runs_of_channels}
  mma_int8:
    family: mma_int8
    traits: {directions: [forward], dtypes: [int8], reading: runs_of_channels}
  int8_dot:
    family: int8_dot
    traits: {directions: [forward], dtypes: [int8], reading: runs_of_channels}
  int8_teams:
    family: int8_teams
    traits: {directions: [forward], dtypes: [int8], reading: runs_of_channels}
  image:
    family: image
    summary: Forward; reads both operands through the texture cache, with no local memory; made for phones.
    traits: {directions: [forward]}
  image_half:
    family: image_half
    traits: {directions: [forward]}
  texture_depthwise:
    summary: Forward in nc4hw4, for one filter a channel; a block of texels in registers.
    source: texture_depthwise.cl
    traits: {directions: [forward], layouts: [nc4hw4], only: depthwise}
    parameters: &texel_blocks
      TH: [1, 2, 4, 7]
      TW: [1, 2, 4]
      WG: [16, 32, 64, 128, 256]
      TEXTURES: [0, 1]
      WAVE: [0, 64, 128]
  texture_depthwise_half:
    summary: The same for float16, summing a filter's products in half precision.
    source: texture_depthwise.cl
    needs: [cl_khr_fp16]
    arithmetic: half arithmetic
    tolerance: 8
    traits: {directions: [forward], layouts: [nc4hw4], only: depthwise, dtypes: [float16], half_sums: true}
    parameters: *texel_blocks
  texture_pointwise:
    summary: Forward in nc4hw4, for 1x1 filters with stride 1 and no padding; no local memory and no repacking.
    source: texture_direct.cl
    traits: {directions: [forward], layouts: [nc4hw4], only: pointwise}
    parameters: &texel_products
      TM: [1, 2, 4]
      TN: [1, 2, 4, 7, 8]
      DEPTH: [1, 2, 4, 8]
      WX: [1, 2, 4, 8, 16, 32, 64, 128]
      WY: [1, 2, 4, 8, 16]
      TEXTURES: [0, 1]
      WAVE: [0, 64, 128]
  texture_pointwise_half:
    summary: The same for float16, summing 16 products at a time in half precision.
    source: texture_direct.cl
    needs: [cl_khr_fp16]
    arithmetic: half arithmetic
    tolerance: 8
    traits: {directions: [forward], layouts: [nc4hw4], only: pointwise, dtypes: [float16], half_sums: true}
    parameters: *texel_products
  texture_implicit:
    summary: Forward in nc4hw4, for any other filter; the same product, which gathers its input from x.
    source: texture_direct.cl
    traits: {directions: [forward], layouts: [nc4hw4], only: windows}
    parameters: *texel_products
  texture_implicit_half:
    summary: The same for float16, summing 16 products at a time in half precision.
    source: texture_direct.cl
    needs: [cl_khr_fp16]
    arithmetic: half arithmetic
    tolerance: 8
    traits: {directions: [forward], layouts: [nc4hw4], only: windows, dtypes: [float16], half_sums: true}
    parameters: *texel_products
  texture_winograd:
    summary: Forward in nc4hw4, for 3x3 filters with stride 1; Winograd's F(2x2, 3x3), with points in the dtype.
    source: texture_winograd.cl
    arithmetic: Winograd
    tolerance: 8
    traits: {directions: [forward], layouts: [nc4hw4], only: winograd}
    parameters: *texel_products
  texture_winograd_half:
    summary: The same for float16, summing 16 products at a time in half precision.
    source: texture_winograd.cl
    needs: [cl_khr_fp16]
    arithmetic: Winograd in half arithmetic
    tolerance: 16
    traits: {directions: [forward], layouts: [nc4hw4], only: winograd, dtypes: [float16], half_sums: true}
    parameters: *texel_products
  pointwise_cpu:
    family: packed
    summary: For 1x1 filters with stride 1 and no padding; the packed matrix product.
    traits: {only: pointwise}
  implicit_cpu:
    family: packed
    summary: Implicit GEMM; the packed matrix product gathers each panel from x, or from dy for backward_data.
    traits: {reading: windows}
  int8_cpu:
    family: int8_cpu
    traits: {directions: [forward], dtypes: [int8], reading: runs_of_channels}
  weights_depthwise:
    summary: backward_weights for one input channel a group; a sum for each tap in registers.
    source: weights_depthwise.cl
    traits: {directions: [backward_weights], only: depthwise}
    parameters:
      LANES: [1, 16, 32, 64, 128, 256]
      SPLIT: [1, 2, 4, 8, 16, 32, 64]
  weights_tiled:
    family: tiled
    summary: backward_weights as the tiled matrix product, with the pixels split into many parts.
    traits: {directions: [backward_weights], deep: true}
    parameters:
      SPLIT: &deep [1, 2, 3, 4, 5, 7, 8, 11, 14, 16, 22, 29, 33, 44, 58, 66, 88, 132, 176, 264, 396, 528]
  weights_tf32_bf16:
    family: tf32_bf16
    summary: The same on NVIDIA's matrix units, as tf32_bf16.
    traits: {directions: [backward_weights], deep: true}
    parameters:
      SPLIT: *deep
  weights_tf32x3:
    family: tf32x3
    summary: The same as tf32x3.
    traits: {directions: [backward_weights], deep: true}
    parameters:
      SPLIT: *deep
  weights_f16x3:
    family: f16x3
    summary: The same on Hopper's matrix units, as f16x3.
    traits: {directions: [backward_weights], dtypes: [float32], deep: true, reading: taps_fastest}
    parameters:
      SPLIT: *deep
      SWAP: [0, 1]
      PRESPLIT: [0, 1]
  weights_cpu:
    family: packed
    summary: backward_weights as the packed matrix product, from a padded copy of x with its channels last.
    traits: {directions: [backward_weights], reading: padded_copy}
  baseline:
    family: baseline
    source: baseline.cl
    traits:
      directions: [forward, backward_data, backward_weights]
      dtypes: [float32, float16, int8]
      layouts: [nchw, nhwc, nc4hw4]
