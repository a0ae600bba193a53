summary: Fused attention, y = softmax(scale q k' + mask) v, with grouped heads
tensors: >-
  q and y are [batch, heads, queries, head_size], and k and v are [batch, kv_heads, keys, head_size]. That is the
  layout bhsd, and the others have the same axes in the order of their letters. With a q_pitch, the last axis of q (or
  the last two, if they are h and d) is one of that many elements, of which those from q_start on are used; so too for
  k and v, which lets all three be one packed product. With order, the int32 tensor order is [batch, keys], and gives
  each token's row among the batch x keys rows of q, k, v and y, as shifted windows need. Head h uses the kv head h // (heads / kv_heads). With mask, the
  tensor mask is [mask_batch, queries, keys], or with mask_by_head [mask_batch, heads, queries, keys], and is added to
  the scores in float32, after any softcap. Item b takes the mask b % mask_batch. -inf hides a key, the dtype's
  lowest finite value takes the place of its score, and a NaN makes its query's row NaN. With cache, the int32
  tensor used is [batch], and says at run time how many of the keys are in use; the others are never read. It is
  clamped to the range from 0 to keys, and timed at keys. With causal, query i sees the keys up to i + used - queries.
  A query that sees no key gives zeros. q, and the keys and values in use, must be finite, even where they are hidden.
label: "{batch}x{heads} heads of {head_size}, {queries}x{keys}"
dtypes: [float32, float16]

inputs:
  keys: {help: rows of k and v, default: 256, aliases: [width], variables: [CK_WIDTH]}
  queries: {help: rows of q and y, default_from: keys, aliases: [height], variables: [CK_HEIGHT]}
  batch: {help: independent sequences, default: 1, variables: [CK_BSIZE, CK_BATCH]}
  heads: {help: heads of q, default: 8, variables: [CK_ATTENTION_HEADS]}
  kv_heads: {help: heads of k and v, default_from: heads, variables: [CK_ATTENTION_KV_HEADS]}
  head_size: {help: elements in a row, default: 64, max: 1024, variables: [CK_ATTENTION_HEAD_SIZE]}
  causal: {help: hide later keys, type: bool, default: false, variables: [CK_ATTENTION_CAUSAL]}
  scale:
    help: factor of the scores; 0 stands for 1 / sqrt(head_size), as in onnxruntime
    type: float
    default: 0
    variables: [CK_ATTENTION_SCALE]
  mask: {help: add a mask to the scores, type: bool, default: false, variables: [CK_ATTENTION_MASK]}
  cache: {help: take the number of keys in use at run time, type: bool, default: false, variables: [CK_ATTENTION_CACHE]}
  layout:
    help: the order of the axes of q, and by default of k, v and y
    type: choice
    choices: &layouts [bhsd, bshd, sbhd]
    default: bhsd
    variables: [CK_ATTENTION_LAYOUT]
  kv_layout: {help: that of k and v, type: choice, choices: *layouts, default_from: layout,
     variables: [CK_ATTENTION_KV_LAYOUT], optional: true}
  y_layout: {help: that of y, type: choice, choices: *layouts, default_from: layout,
     variables: [CK_ATTENTION_Y_LAYOUT], optional: true}
  q_pitch: {help: "elements in a stored row of q, or 0 for no more than are used", default: 0, min: 0,
     variables: [CK_ATTENTION_Q_PITCH], optional: true}
  q_start: {help: the first of them that is used, default: 0, min: 0, variables: [CK_ATTENTION_Q_START], optional: true}
  k_pitch: {help: "elements in a stored row of k, or 0 for no more than are used", default: 0, min: 0,
     variables: [CK_ATTENTION_K_PITCH], optional: true}
  k_start: {help: the first of them that is used, default: 0, min: 0, variables: [CK_ATTENTION_K_START], optional: true}
  v_pitch: {help: "elements in a stored row of v, or 0 for no more than are used", default: 0, min: 0,
     variables: [CK_ATTENTION_V_PITCH], optional: true}
  v_start: {help: the first of them that is used, default: 0, min: 0, variables: [CK_ATTENTION_V_START], optional: true}
  order: {help: take each token's row from a table, type: bool, default: false, variables: [CK_ATTENTION_ORDER],
     optional: true}
  mask_batch: {help: items after which the mask repeats, default_from: batch, variables: [CK_ATTENTION_MASK_BATCH],
     optional: true}
  mask_by_head: {help: each head has a mask of its own, type: bool, default: false,
     variables: [CK_ATTENTION_MASK_BY_HEAD], optional: true}
  mask_by_query: {help: each query has a row of the mask; otherwise all share one, type: bool, default: true,
     variables: [CK_ATTENTION_MASK_BY_QUERY], optional: true}
  window: {help: "with causal, a query sees only its last so many keys; 0 for all", default: 0, min: 0,
     variables: [CK_ATTENTION_WINDOW], optional: true}
  softcap: {help: a score s becomes softcap x tanh(s / softcap); 0 for none, type: float, default: 0, min: 0,
     variables: [CK_ATTENTION_SOFTCAP], optional: true}

variants:
  decode:
    summary: For decoding on NVIDIA; a team of LANES reads HELD keys for TM queries, and the keys may be SPLIT.
    source: decode.cl
    devices: [gpu]
    needs: [nv_sm_80]
    parameters:
      WG: [128, 256, 512, 1024]
      LANES: [1, 2, 4, 8, 16, 32]
      TM: [1, 2, 3, 4, 6, 8]
      HELD: [1, 2, 4, 8]
      SPLIT: &splits [1, 2, 4, 8, 16, 32, 64]
  hopper_f16:
    summary: float16 on Hopper's copy engine and matrix units, with float sums; the head size must be a multiple of 16.
    source: hopper_f16.cl
    devices: [gpu]
    needs: [nv_sm_90a]
    arithmetic: half shares
    tolerance: 2
    parameters:
      BM: [64, 128, 192, 256]
      BN: [64, 80, 96, 112, 128, 144, 160, 176, 192, 208, 224, 240, 256]
      STAGES: [2, 3, 4]
      TURNS: [0, 1]
      RESIDENT: [1, 2, 3]
  hopper_tf32_bf16:
    summary: >-
      float32 on Hopper's matrix units; each product is one in TF32 and its correction in bfloat16. The head size must
      be a multiple of 16.
    source: hopper_tf32.cl
    devices: [gpu]
    needs: [nv_sm_90a]
    arithmetic: tf32_bf16
    tolerance: 2
    parameters:
      BM: [64, 128, 192, 256]
      BN: [16, 32, 48, 64, 80, 96, 112, 128]
  mma_f16:
    summary: float16 on NVIDIA's matrix units, with float sums; the head size must be a multiple of 8.
    source: mma.cl
    devices: [gpu]
    needs: [nv_sm_80]
    arithmetic: half shares
    tolerance: 2
    parameters:
      BM: [16, 32, 64, 128]
      BN: [32, 48, 64, 128]
      WM: [16, 32]
      SPLIT: *splits
  tf32_bf16:
    summary: >-
      float32 on NVIDIA's matrix units; each product is one in TF32 and its correction in bfloat16. The head size must
      be a multiple of 4.
    source: mma.cl
    devices: [gpu]
    needs: [nv_sm_80]
    arithmetic: tf32_bf16
    tolerance: 2
    parameters:
      BM: [16, 32, 64, 112, 128, 224, 256]
      BN: [16, 24, 32, 40, 48, 64]
      WM: [16, 32]
      SPLIT: *splits
  teams:
    summary: For decoding on any GPU; a team of LANES reads HELD keys for TM queries, and the keys may be SPLIT.
    source: teams.cl
    devices: [gpu, accelerator]
    parameters:
      WG: [16, 32, 64, 128, 256, 512]
      LANES: [1, 2, 4, 8, 16, 32]
      TM: [1, 2, 3, 4, 6, 8]
      HELD: [1, 2, 4, 8]
      SPLIT: *splits
  blocked:
    summary: >-
      For prompts on any GPU with many registers; a work-item has TM x TN scores. The head size must be a multiple of 16.
    source: blocked.cl
    devices: [gpu, accelerator]
    parameters:
      LANES: [4, 8, 16, 32]
      TEAMS: [2, 4, 8, 16, 32]
      TM: [4, 8]
      TN: [2, 4, 8]
      SPLIT: *splits
  tiled:
    summary: Tiles of keys in local memory; a team of LANES takes TM queries, and the keys may be SPLIT.
    source: tiled.cl
    devices: [gpu, accelerator]
    parameters:
      LANES: [4, 8, 16, 32, 64]
      TEAMS: [1, 2, 4, 8, 16, 32]
      TM: [1, 2, 4, 8]
      TN: [1, 2, 4]
      SPLIT: *splits
  across:
    summary: Vectors run across queries, so that neither k nor v is packed and no lanes are folded.
    source: across.cl
    devices: [cpu]
    parameters:
      VW: [4, 8, 16]
      MR: [2, 3, 4, 6, 8, 12]
      NV: [1, 2, 3, 4]
      BN: [24, 48, 96, 192]
      PANELS: [1, 2, 4, 8]
  along:
    summary: For decoding; vectors run along a head, TM queries share each key, and the keys may be SPLIT.
    source: along.cl
    devices: [cpu]
    parameters:
      VW: [4, 8, 16]
      TM: [1, 2, 3, 4, 6, 8]
      SPLIT: *splits
  baseline:
    family: baseline
    source: baseline.cl
