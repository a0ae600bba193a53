summary: y = alpha A x in double precision, with A in compressed rows
dtypes: [float64]
integer_data: true
inputs:
  rows: {default: 203, variables: [CK_HEIGHT]}
  alpha: {type: float, default: 0.1}
variants:
  rows:
    source: kernel.cl
    parameters:
      SUM: [double, float]
      WG: [8]
