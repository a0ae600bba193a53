summary: Looks up tokens' embeddings in a block-quantised table
tensors: >-
  tokens is int32 [m], and each is clamped to the table. w is uint8 [n, bytes of a row], and holds each row's blocks as
  a GGUF file does. y is [m, k]. k must be a multiple of the format's block.
label: "{m} of {n}x{k} {format}"
dtypes: [float32]
integer_data: true

inputs:
  m: {help: tokens, default: 1, aliases: [height], variables: [CK_HEIGHT]}
  k: {help: elements of an embedding, default: 1024, aliases: [width], variables: [CK_WIDTH]}
  n: {help: rows of w, default: 256, variables: [CK_EMBED_ROWS]}
  format:
    help: the type of the table's blocks
    type: choice
    choices: [f32, f16, bf16, q4_0, q4_1, q5_0, q5_1, q8_0, q2_k, q3_k, q4_k, q5_k, q6_k, iq4_nl, iq4_xs]
    default: f32
    variables: [CK_EMBED_FORMAT]

variants:
  baseline:
    family: baseline
    source: baseline.cl
