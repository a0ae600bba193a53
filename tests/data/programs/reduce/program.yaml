summary: The sum of each row of 64-bit integers, which wraps around
dtypes: [int64]
inputs:
  width: {default: 37, variables: [CK_WIDTH]}
variants:
  tree:
    source: kernel.cl
    parameters:
      WG: [4, 6, 64]
    restrictions: [WG <= width]
