summary: Probes a device's limits; one float gives its launch latency, no steps its bandwidth, many its peak
tensors: x and y are [width].
label: "{width} floats, {steps} steps"

inputs:
  width: {help: floats to read and write, default: 1048576, variables: [CK_WIDTH]}
  steps: {help: multiply-adds on each, default: 4096, min: 0, max: 65536, variables: [CK_ROOFLINE_STEPS]}

variants:
  chains:
    summary: Independent chains of multiply-adds in registers.
    source: chains.cl
    parameters:
      VW: [1, 4, 8, 16]
      CHAINS: [1, 2, 4, 8, 12, 16]
      WG: [1, 16, 64, 128, 256]
