# The layout and the network of The Llama 3 Herd of Models, section 3.3.
name: Llama 3 405B on 16,384 H100s
nodes: 2048
node: dgx-h100
fabric:
  pod_nodes: 384
  switch: ethernet-51t
  oversubscription: [1, 7]
  queue_pairs: 16
job:
  model: llama3-405b
  global_batch: 2048
  parallel: {tp: 8, pp: 16, virtual_stages: 8, order: tp-cp-pp-dp}
