name: MoE, rail-only
nodes: 256
node: dgx-h200
fabric: {topology: rail-only, load_balancing: adaptive}
job:
  model: deepseek-v3
  seq_len: 4096
  global_batch: 15360
  precision: fp8
  overlap: {expert: true}
  parallel: {pp: 16, ep: 64}
