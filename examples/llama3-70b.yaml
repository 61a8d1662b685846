name: Llama 3 70B on 1,024 H100s
nodes: 128
node: dgx-h100
fabric:
  topology: rail-optimized
job:
  model: llama3-70b
  seq_len: 8192
  global_batch: 1024
  parallel: {tp: 4, pp: 4, cp: 2, virtual_stages: 5}
