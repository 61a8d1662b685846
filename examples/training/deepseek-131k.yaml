name: DeepSeek-V3 on 131,072 H200s
nodes: 16384
node: dgx-h200
fabric: {switch: ethernet-51t}
job:
  model: deepseek-v3
  seq_len: 4096
  global_batch: 262144
  precision: fp8
  expert_load: 1.2
  overlap: {expert: true}
  parallel: {pp: 16, ep: 64, shard_group: 256}
