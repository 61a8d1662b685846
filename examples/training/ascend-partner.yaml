name: Ascend 910Bs
nodes: 64
node: atlas-800t-a2
job:
  model: llama3-70b
  global_batch: 256
  parallel: {tp: 8, pp: 4}
