# ResNet-50 as He et al. published it (stride 2 in the 1x1 layers), at batch 1: every distinct convolution,
# the classifier and its softmax. Batch normalisation is taken as folded into each convolution's bias.
# "res2 expand" also stands for that stage's shortcut, which has the same shape.
budget: {trials: 40, seconds: 20}
problems:
  - {program: conv, name: conv1, channels: 3, height: 224, width: 224, out_channels: 64, kernel: 7, stride: 2, pad: 3}
  - {program: conv, name: res2a reduce, channels: 64, height: 56, width: 56, out_channels: 64, kernel: 1}
  - {program: conv, name: res2 3x3, channels: 64, height: 56, width: 56, out_channels: 64, kernel: 3, pad: 1, repeats: 3}
  - {program: conv, name: res2 expand, channels: 64, height: 56, width: 56, out_channels: 256, kernel: 1, repeats: 4}
  - {program: conv, name: res2 reduce, channels: 256, height: 56, width: 56, out_channels: 64, kernel: 1, repeats: 2}
  - {program: conv, name: res3a shortcut, channels: 256, height: 56, width: 56, out_channels: 512, kernel: 1, stride: 2}
  - {program: conv, name: res3a reduce, channels: 256, height: 56, width: 56, out_channels: 128, kernel: 1, stride: 2}
  - {program: conv, name: res3 3x3, channels: 128, height: 28, width: 28, out_channels: 128, kernel: 3, pad: 1, repeats: 4}
  - {program: conv, name: res3 expand, channels: 128, height: 28, width: 28, out_channels: 512, kernel: 1, repeats: 4}
  - {program: conv, name: res3 reduce, channels: 512, height: 28, width: 28, out_channels: 128, kernel: 1, repeats: 3}
  - {program: conv, name: res4a shortcut, channels: 512, height: 28, width: 28, out_channels: 1024, kernel: 1, stride: 2}
  - {program: conv, name: res4a reduce, channels: 512, height: 28, width: 28, out_channels: 256, kernel: 1, stride: 2}
  - {program: conv, name: res4 3x3, channels: 256, height: 14, width: 14, out_channels: 256, kernel: 3, pad: 1, repeats: 6}
  - {program: conv, name: res4 expand, channels: 256, height: 14, width: 14, out_channels: 1024, kernel: 1, repeats: 6}
  - {program: conv, name: res4 reduce, channels: 1024, height: 14, width: 14, out_channels: 256, kernel: 1, repeats: 5}
  - {program: conv, name: res5a shortcut, channels: 1024, height: 14, width: 14, out_channels: 2048, kernel: 1, stride: 2}
  - {program: conv, name: res5a reduce, channels: 1024, height: 14, width: 14, out_channels: 512, kernel: 1, stride: 2}
  - {program: conv, name: res5 3x3, channels: 512, height: 7, width: 7, out_channels: 512, kernel: 3, pad: 1, repeats: 3}
  - {program: conv, name: res5 expand, channels: 512, height: 7, width: 7, out_channels: 2048, kernel: 1, repeats: 3}
  - {program: conv, name: res5 reduce, channels: 2048, height: 7, width: 7, out_channels: 512, kernel: 1, repeats: 2}
  - {program: sgemm, name: fc1000, m: 1, n: 1000, k: 2048, trans_b: true}
  - {program: softmax, name: prob, width: 1000, height: 1}
