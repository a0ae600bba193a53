# Small problems that between them reach every variant in each of its types. `cksweep doctor` runs these.
budget: {trials: 1}
problems:
  - {program: softmax, width: 1000, height: 64, dtype: [float32, float16]}
  - {program: softmax, width: 4096, height: 8, dtype: float16}
  - {program: softmax, width: 100000, height: 1}
  - {program: softmax, width: 21, height: 512}
  - {program: softmax, batch: 2, height: 21, width: 256, axis: 1}
  - {program: sgemm, m: 128, n: 256, k: 192, dtype: [float32, float16]}
  - {program: sgemm, m: 1, n: 256, k: 512}
  - {program: conv, channels: 32, out_channels: 64, height: 14, width: 14, kernel: 3, pad: 1,
     dtype: [float32, float16, int8]}
  - {program: conv, channels: 32, out_channels: 32, groups: 32, height: 14, width: 14, kernel: 3, pad: 1,
     dtype: [float32, float16], layout: [nchw, nhwc]}
  - {program: conv, channels: 8, out_channels: 16, groups: 2, height: 18, width: 18, layout: [nchw, nhwc]}
  - {program: conv, channels: 32, out_channels: 64, height: 14, width: 14, kernel: 1, dtype: [float32, float16]}
  - {program: conv, channels: 32, out_channels: 32, groups: [1, 32], height: 14, width: 14, kernel: [1, 3],
     dtype: float16, layout: nc4hw4, storage: [image, buffer]}
  - {program: conv, channels: 32, out_channels: 32, groups: 32, height: 14, width: 14, direction: backward_weights}
  - {program: conv, channels: 16, out_channels: 32, height: 14, width: 14, direction: [backward_data, backward_weights]}
  - {program: ip, batch: [1, 32], channels: 256, out_channels: 128, dtype: [float32, float16, int8]}
  - {program: gemv, height: 256, width: 256, dtype: [float32, float16]}
  - {program: [scal, add, dot], width: 100000, dtype: [float32, float16]}
  - {program: absdiff, width: 320, height: 240, dtype: [uint8, int16]}
  - {program: qgemm, m: [1, 32], n: 128, k: 256, format: [q4_0, q4_k], dtype: [float32, float16]}
  - {program: embed, m: 4, k: 256, format: q4_k}
  - {program: attention, heads: 4, kv_heads: 2, queries: [1, 40], keys: 200, causal: true, dtype: [float32, float16]}
  - {program: norm, width: 768, height: 16, dtype: [float32, float16]}
