# The layers of mobilenet.yaml as a phone runs them: in float16, and in four-channel images from layer to layer.
# The 21 searches take 7 minutes at most, which leaves 3 of 10 for their finals.
budget: {trials: 20, seconds: 20}
problems:
  - {<<: &conv {program: conv, dtype: float16, layout: nc4hw4, storage: image, relu: true},
     name: conv1, channels: 3, height: 224, width: 224, out_channels: 32, kernel: 3, stride: 2, pad: 1}
  - {<<: *conv, name: conv2_1 depthwise, channels: 32, height: 112, width: 112, groups: 32, kernel: 3, pad: 1}
  - {<<: *conv, name: conv2_1 pointwise, channels: 32, height: 112, width: 112, out_channels: 64, kernel: 1}
  - {<<: *conv, name: conv2_2 depthwise, channels: 64, height: 112, width: 112, groups: 64, kernel: 3, stride: 2, pad: 1}
  - {<<: *conv, name: conv2_2 pointwise, channels: 64, height: 56, width: 56, out_channels: 128, kernel: 1}
  - {<<: *conv, name: conv3_1 depthwise, channels: 128, height: 56, width: 56, groups: 128, kernel: 3, pad: 1}
  - {<<: *conv, name: conv3_1 pointwise, channels: 128, height: 56, width: 56, out_channels: 128, kernel: 1}
  - {<<: *conv, name: conv3_2 depthwise, channels: 128, height: 56, width: 56, groups: 128, kernel: 3, stride: 2, pad: 1}
  - {<<: *conv, name: conv3_2 pointwise, channels: 128, height: 28, width: 28, out_channels: 256, kernel: 1}
  - {<<: *conv, name: conv4_1 depthwise, channels: 256, height: 28, width: 28, groups: 256, kernel: 3, pad: 1}
  - {<<: *conv, name: conv4_1 pointwise, channels: 256, height: 28, width: 28, out_channels: 256, kernel: 1}
  - {<<: *conv, name: conv4_2 depthwise, channels: 256, height: 28, width: 28, groups: 256, kernel: 3, stride: 2, pad: 1}
  - {<<: *conv, name: conv4_2 pointwise, channels: 256, height: 14, width: 14, out_channels: 512, kernel: 1}
  - {<<: *conv, name: conv5_1 depthwise, channels: 512, height: 14, width: 14, groups: 512, kernel: 3, pad: 1, repeats: 5}
  - {<<: *conv, name: conv5_1 pointwise, channels: 512, height: 14, width: 14, out_channels: 512, kernel: 1, repeats: 5}
  - {<<: *conv, name: conv5_6 depthwise, channels: 512, height: 14, width: 14, groups: 512, kernel: 3, stride: 2, pad: 1}
  - {<<: *conv, name: conv5_6 pointwise, channels: 512, height: 7, width: 7, out_channels: 1024, kernel: 1}
  - {<<: *conv, name: conv6 depthwise, channels: 1024, height: 7, width: 7, groups: 1024, kernel: 3, pad: 1}
  - {<<: *conv, name: conv6 pointwise, channels: 1024, height: 7, width: 7, out_channels: 1024, kernel: 1}
  - {program: sgemm, name: fc7, m: 1, n: 1000, k: 1024, trans_b: true, dtype: float16}
  - {program: softmax, name: prob, width: 1000, height: 1, dtype: float16}
