# A decoder of Llama 3.2 1B's sizes, with Q4_0 weights: one step of decoding at a context of 1,024, and a prompt of 128.
# Its weights outgrow any cache, so the caches are cold.
budget: {trials: 12, seconds: 15}
caches: cold
problems:
  - {<<: &layer {program: qgemm, format: q4_0, m: [1, 128]}, name: query and output, n: 2048, k: 2048, repeats: 32}
  - {<<: *layer, name: key and value, n: 512, k: 2048, repeats: 32}
  - {<<: *layer, name: gate and up, n: 8192, k: 2048, repeats: 32}
  - {<<: *layer, name: down, n: 2048, k: 8192, repeats: 16}
  - {program: qgemm, name: logits, format: q6_k, m: 1, n: 128256, k: 2048}
  - {<<: &heads {program: attention, heads: 32, kv_heads: 8, head_size: 64, causal: true, repeats: 16},
     name: decoding, queries: 1, keys: 1024, cache: true}
  - {<<: *heads, name: prompt, queries: 128, keys: 128}
  - {program: norm, name: RMSNorm, kind: rms, width: 2048, height: [1, 128], repeats: 33}
