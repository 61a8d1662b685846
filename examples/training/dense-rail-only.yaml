name: Dense, rail-only
nodes: 256
node: dgx-h200
fabric: {topology: rail-only, load_balancing: adaptive}
job:
  model: llama3-70b
  global_batch: 1024
  parallel: {tp: 8, pp: 4, virtual_stages: 5}
