name: 1,048,576 H200s on four sites
nodes: 131072
node: dgx-h200
fabric:
  switch: ethernet-51t
  load_balancing: adaptive
  sites: {count: 4, links: 512, latency: 2ms}  # 400 km of fibre
job:
  model: llama3-405b
  global_batch: 131072
  parallel: {tp: 8, pp: 16, virtual_stages: 8, shard_group: 64}
  sync: {local_steps: 8, staleness: 1}
