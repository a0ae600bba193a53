summary: The mean of each RGBA pixel and its right neighbour, as an image and as a grey buffer
inputs:
  width: {default: 13, variables: [CK_WIDTH]}
variants:
  plain:
    source: kernel.cl
    parameters:
      STEP: [1, 2]
