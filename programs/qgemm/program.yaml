summary: Activations times block-quantised weights, y = x dequantised(w)'
tensors: >-
  x is [m, k] and y is [m, n]. w is uint8 [n, bytes of a row], and holds each row's blocks as a GGUF file does. The
  format nbits is ONNX's MatMulNBits. There w holds only the levels, scales is [n, blocks] in the problem's dtype, and
  zero_points, if present, is uint8 and packed like w. k must be a multiple of the format's block.
  The inputs from norm on finish a decoder's layer, in that order, and their tensors are float32. With norm, row i is
  multiplied by norm[0] / sqrt(mean(stream[i]^2) + norm[1]), where stream is [m, k]. With gate, y is [m, n / 2], and is
  the gate of each even column times the next column. With residual, the sums are added to stream [m, n], and y is that
  times gain [n]. With head_size, the columns are heads of queries, of keys, and then of values. Row i has the position
  used[0] - m + i, where used is int32 [2]. Each pair of columns of a query or a key is turned by the cosine and sine at
  the same place in that position's row of angles. The queries go to y, and the others to that row of keys and values,
  which have the problem's dtype, unless the position is used[1] or more. Those three need used[0] rows, or more. With
  head_norm, a query or key is first divided by sqrt(its mean square + norm[1]), and multiplied by gain[0] or gain[1].
label: "{m}x{n}x{k} {format}"
dtypes: [float32, float16]
integer_data: true

inputs:
  m: {help: rows of x and y, default: 1, aliases: [height], variables: [CK_HEIGHT, CK_GEMM_M]}
  n: {help: rows of w, default: 1024, aliases: [width], variables: [CK_WIDTH, CK_GEMM_N]}
  k: {help: terms in each sum, default_from: n, variables: [CK_GEMM_K]}
  format:
    help: the type of the weights' blocks
    type: choice
    choices: [q4_0, q4_1, q5_0, q5_1, q8_0, q4_k, q5_k, q6_k, f16, nbits, q2_k, q3_k, iq4_nl, iq4_xs, bf16, f32]
    spellings: {float16: f16, matmulnbits: nbits}
    default: q4_0
    variables: [CK_QGEMM_FORMAT]
  bits: {help: for nbits; 4 or 8, default: 4, variables: [CK_QGEMM_BITS]}
  block: {help: for nbits; weights that share a scale, default: 32, variables: [CK_QGEMM_BLOCK]}
  zero_points: {help: for nbits; each block has its own, type: bool, default: false, variables: [CK_QGEMM_ZERO_POINTS]}
  shared:
    help: keep to a repacking that products of any m can share, as a model's prompt and its decoding do; not on Hopper
    type: bool
    default: false
    variables: [CK_QGEMM_SHARED]
    optional: true
  norm: {help: scale each row as an RMS norm of stream would, type: bool, default: false, variables: [CK_QGEMM_NORM], optional: true}
  bias: {help: add a bias to each column, type: bool, default: false, variables: [CK_QGEMM_BIAS], optional: true}
  gate:
    help: the activation of a gated unit; gelu is approximated by tanh
    type: choice
    choices: [none, silu, gelu]
    default: none
    variables: [CK_QGEMM_GATE]
    optional: true
  residual: {help: add the sums to stream, type: bool, default: false, variables: [CK_QGEMM_RESIDUAL], optional: true}
  head_size: {help: rotate heads of this size and cache them, default: 0, min: 0, variables: [CK_QGEMM_HEAD_SIZE], optional: true}
  query_heads: {help: with head_size, default: 0, min: 0, variables: [CK_QGEMM_QUERY_HEADS], optional: true}
  key_heads: {help: with head_size, default: 0, min: 0, variables: [CK_QGEMM_KEY_HEADS], optional: true}
  head_norm: {help: normalise each query and key, type: bool, default: false, variables: [CK_QGEMM_HEAD_NORM], optional: true}

variants:
  streamed:
    summary: For one row on NVIDIA; each warp streams runs of 32 columns through its registers.
    source: streamed.cl
    devices: [gpu]
    needs: [nv_sm_80]
    parameters:
      WARPS: [1, 2, 4, 8, 16, 32]
  fused_f16:
    summary: float16 on Hopper; decodes the weights in registers for the matrix units. k must be a multiple of 64.
    source: fused.cl
    devices: [gpu]
    needs: [nv_sm_90a]
    parameters:
      BM: [64, 128, 192, 256]
      BN: [16, 32, 48, 64, 80, 96, 112, 128, 144, 160, 176, 192, 208, 224, 240, 256]
      STAGES: [3, 4, 6, 8, 12, 16]
      SPLIT: [1, 2, 3, 4, 6, 8, 12, 16, 32]
    <<: &rounded
      arithmetic: weights rounded to float16
      tolerance: 3
      traits: {dtypes: [float16]}
  fused_mma:
    summary: The same for NVIDIA's GPUs since Ampere, for two rows or more and any k.
    source: fused_mma.cl
    devices: [gpu]
    needs: [nv_sm_80]
    parameters:
      BM: [8, 16, 32, 48, 64, 80, 128]
      STRIPS: [1, 2, 4, 8]
      SPLIT: [1, 2, 4, 8]
      STAGES: [2, 3, 4]
    <<: *rounded
  staged:
    summary: As teams, with x in local memory and the next weights loaded ahead, for GPUs with many registers.
    source: staged.cl
    devices: [gpu, accelerator]
    parameters:
      TM: [1, 2, 4, 8]
      COLUMNS: [4, 8, 16, 32]
      LANES: [4, 8, 16, 32, 64, 128]
  hopper_f16:
    family: hopper_f16
    <<: *rounded
  mma_f16:
    family: mma_f16
    <<: *rounded
  f16x3:
    family: f16x3
    parameters:
      SWAP: [0, 1]
      PRESPLIT: [0, 1]
    traits: {dtypes: [float32]}
  tiled:
    family: tiled
    summary: For prompts in float32; expands the weights in each call, and multiplies as sgemm's tiled does.
    traits: {dtypes: [float32]}
  tiled_f16:
    family: tiled
    summary: The same for float16.
    <<: *rounded
  teams:
    summary: A work-item decodes four columns in registers for TM rows, and LANES of them share the terms.
    source: teams.cl
    devices: [gpu, accelerator]
    parameters: &teams
      TM: [1, 2, 4, 8]
      COLUMNS: [1, 2, 4, 8, 16, 32, 64, 128]
      LANES: [1, 2, 4, 8, 16, 32, 64, 128]
  teams_image:
    summary: The same for two rows or more, with x read through the texture cache; made for phones.
    source: teams.cl
    devices: [gpu]
    parameters: *teams
  strips_int8:
    summary: Rounds x to 8 bits in groups of 16 or 32, and multiplies bytes, with VNNI if it can. k is at least 256.
    source: int8.cl
    devices: [cpu]
    arithmetic: activations rounded to int8
    tolerance: 4000
    traits: {dtypes: [float32], int8: true}
    parameters: &int8
      VW: [4, 8, 16]
      NV: [1, 2, 3, 4]
      TM: [1, 2, 3, 4, 5, 6]
      BLOCKS: [1, 2, 4, 8, 16]
      BANDS: [1, 2, 4, 8, 16]
  strips_int8_f16:
    summary: The same for float16.
    source: int8.cl
    devices: [cpu]
    arithmetic: activations rounded to int8
    tolerance: 32
    traits: {dtypes: [float16], int8: true}
    parameters: *int8
  strips:
    summary: For few rows; decodes a strip of NV vectors of columns in registers, for TM rows.
    source: strips.cl
    devices: [cpu]
    parameters:
      VW: [4, 8, 16]
      NV: [1, 2, 3, 4]
      TM: [1, 2, 3, 4, 6]
      BANDS: [1, 2, 4, 8, 16]
  panels:
    summary: For prompts; decodes a panel of weights into the cache, and runs a block of registers down it.
    source: panels.cl
    devices: [cpu]
    parameters:
      VW: [4, 8, 16]
      MR: [2, 4, 5, 6, 8, 12]
      NV: [1, 2, 3, 4]
      KC: [128, 256, 512, 1024]
      MC: [120, 240, 600]
  baseline:
    family: baseline
    source: baseline.cl
