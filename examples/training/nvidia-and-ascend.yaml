name: H100s
nodes: 64
node: dgx-h100
job:
  model: llama3-70b
  global_batch: 768
  parallel: {tp: 8, pp: 4}
  sync:
    partners: ascend-partner.yaml
    bridge: {via: hosts, hosts: 8, speed: 200Gbps}
