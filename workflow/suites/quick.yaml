# A dozen layers of well-known networks: enough to see how a device treats each kind of work.
budget: {trials: 10, seconds: 6}
problems:
  - {program: softmax, name: ImageNet classes, width: 1000, height: 256}
  - {program: softmax, name: BERT attention, width: 128, height: 128, batch: 12}
  - {program: softmax, name: GPT-2 vocabulary, width: 50257, height: 8}
  - {program: sgemm, name: BERT projection, m: 128, n: 768, k: 768}
  - {program: sgemm, name: BERT feed-forward, m: 384, n: 3072, k: 768}
  - {program: sgemm, name: BERT attention scores, m: 128, n: 128, k: 64, batch: 12, trans_b: true, alpha: 0.125}
  - {program: sgemm, name: ResNet-50 classifier, m: 1, n: 1000, k: 2048, trans_b: true}
  - {program: conv, name: ResNet-50 conv1, channels: 3, height: 224, width: 224, out_channels: 64,
     kernel: 7, stride: 2, pad: 3}
  - {program: conv, name: ResNet-50 res2 3x3, channels: 64, height: 56, width: 56, kernel: 3, pad: 1}
  - {program: conv, name: ResNet-50 res4 1x1, channels: 1024, height: 14, width: 14, out_channels: 256, kernel: 1}
  - {program: conv, name: MobileNet depthwise, channels: 128, height: 56, width: 56, groups: 128, kernel: 3, pad: 1}
  - {program: conv, name: AlexNet conv2, channels: 96, height: 27, width: 27, out_channels: 256,
     kernel: 5, pad: 2, groups: 2, relu: true}
