# ViT-B/16 on one image of 224x224, which makes 197 tokens.
budget: {trials: 20, seconds: 15}
problems:
  - {program: conv, name: patches, channels: 3, height: 224, width: 224, out_channels: 768, kernel: 16, stride: 16}
  - {program: norm, name: LayerNorm, width: 768, height: 197, epsilon: 1.0e-6, repeats: 25}
  - {program: ip, name: qkv, batch: 197, channels: 768, out_channels: 2304, repeats: 12}
  - {program: attention, name: attention, heads: 12, head_size: 64, keys: 197, repeats: 12}
  - {program: ip, name: projection, batch: 197, channels: 768, out_channels: 768, repeats: 12}
  - {program: ip, name: MLP up, batch: 197, channels: 768, out_channels: 3072, repeats: 12}
  - {program: ip, name: MLP down, batch: 197, channels: 3072, out_channels: 768, repeats: 12}
  - {program: ip, name: classifier, batch: 1, channels: 768, out_channels: 1000}
