# Every program, in each of its directions and types, at sizes that a laptop tunes in a few minutes.
budget: {trials: 6, seconds: 6}
problems:
  - {program: softmax, name: ImageNet classes, width: 1000, height: 256}
  - {program: softmax, name: log-probabilities, width: 32000, height: 16, log: true}
  - {program: softmax, name: classes at each pixel, batch: 2, height: 21, width: 16384, axis: 1}
  - {program: sgemm, name: BERT projection, m: 128, n: 768, k: 768, dtype: [float32, float16]}
  - {program: conv, name: ResNet-50 res3 3x3, batch: 2, channels: 128, height: 28, width: 28, kernel: 3, pad: 1,
     direction: [forward, backward_data, backward_weights]}
  - {program: conv, name: strided and grouped, batch: 2, channels: 64, height: 56, width: 56, out_channels: 128,
     groups: 2, kernel: 3, stride: 2, padding: same, direction: [backward_data, backward_weights]}
  - {program: ip, name: ResNet-50 classifier, batch: 32, channels: 2048, out_channels: 1000,
     direction: [forward, backward_data, backward_weights]}
  - {program: ip, name: one image, batch: 1, channels: 2048, out_channels: 1000, relu: true, dtype: float16}
  - {program: ip, name: quantised, batch: 32, channels: 2048, out_channels: 1000, dtype: int8, out_type: uint8,
     scale_mode: per_oc, scale: 0.125, sum: 0.5, relu: true}
  - {program: [scal, add, dot], width: 4194304, dtype: [float32, float16]}
  - {program: gemv, height: 2048, width: 2048, trans: [false, true], dtype: [float32, float16]}
  - {program: absdiff, name: video frames, width: 1920, height: 1080, dtype: [uint8, int16]}
  - {program: absdiff, name: mixed types, width: 1920, height: 1080, b_type: int16}
  - {program: embed, m: 64, n: 1024, k: 512, format: q6_k}
  - {program: qgemm, m: [1, 64], n: 1536, k: 512, format: [q4_0, q6_k], dtype: [float32, float16]}
  - {program: attention, name: ViT, heads: 12, keys: 197, dtype: [float32, float16]}
  - {program: attention, name: decoding, heads: 9, kv_heads: 3, queries: 1, keys: 1024, causal: true, cache: true}
  - {program: norm, width: 768, height: 197, kind: [layer, rms], dtype: [float32, float16]}
