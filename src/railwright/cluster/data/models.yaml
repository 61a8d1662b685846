version: 1
models:
  gpt3-175b:
    title: GPT-3 175B
    layers: 96
    hidden: 12288
    heads: 96
    vocab: 50257
    source: calculon-ai/calculon@caa4b11f, with GPT-2's vocabulary
  llama3-8b:
    title: Llama 3 8B
    layers: 32
    hidden: 4096
    heads: 32
    kv_heads: 8
    ffn: 14336
    vocab: 128256
    gated_mlp: true
    source: The Llama 3 Herd of Models, table 3
  llama3-70b: {preset: llama3-8b, title: Llama 3 70B, layers: 80, hidden: 8192, heads: 64, ffn: 28672}
  llama3-405b: {preset: llama3-8b, title: Llama 3 405B, layers: 126, hidden: 16384, heads: 128, ffn: 53248}
  mixtral-8x7b:
    preset: llama3-8b
    title: Mixtral 8x7B
    vocab: 32000
    experts: 8
    top_k: 2
    source: MixtralConfig of Hugging Face transformers
  mixtral-8x22b:
    preset: mixtral-8x7b
    title: Mixtral 8x22B
    layers: 56
    hidden: 6144
    heads: 48
    ffn: 16384
    vocab: 32768
    source: customary figures, which give the published 141 billion parameters
  qwen3-32b:
    title: Qwen3 32B
    layers: 64
    hidden: 5120
    heads: 64
    kv_heads: 8
    head_dim: 128
    ffn: 25600
    vocab: 151936
    gated_mlp: true
    source: pytorch/torchtitan@7e4ab8599
  qwen3-30b-a3b:
    preset: qwen3-32b
    title: Qwen3 30B-A3B
    layers: 48
    hidden: 2048
    heads: 32
    kv_heads: 4
    ffn: 768
    experts: 128
    top_k: 8
  qwen3-235b-a22b: {preset: qwen3-30b-a3b, title: Qwen3 235B-A22B, layers: 94, hidden: 4096, heads: 64, ffn: 1536}
  deepseek-v3:
    title: DeepSeek-V3
    layers: 61
    hidden: 7168
    heads: 128
    head_dim: 128
    q_rank: 1536
    kv_rank: 512
    rope_dim: 64
    ffn: 2048
    shared_ffn: 2048
    dense_layers: 3
    dense_ffn: 18432
    vocab: 129280
    gated_mlp: true
    experts: 256
    top_k: 8
    source: pytorch/torchtitan@7e4ab8599, without multi-token prediction
