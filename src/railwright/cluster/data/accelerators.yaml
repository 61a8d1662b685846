# TFLOPS are dense, without sparsity. Memory is in the unit, GB or GiB, that comes nearest to what drivers report.
version: 1
accelerators:
  a100:
    title: NVIDIA A100
    architecture: ampere
    memory: 80GiB
    memory_speed: 2TB/s
    tflops: {bf16: 312}
    cores: 108
    power: 400W
    source: stas00/ml-engineering@744d01e, compute/accelerator/README.md
  h100:
    preset: a100
    title: NVIDIA H100
    architecture: hopper
    memory_speed: 3.35TB/s
    tflops: {bf16: 989, fp8: 1979}
    cores: 132
    power: 700W
  h200: {preset: h100, title: NVIDIA H200, memory: 141GiB, memory_speed: 4.8TB/s}
  gh200: {preset: h100, title: NVIDIA GH200, memory: 96GiB, memory_speed: 4TB/s}
  b200:
    title: NVIDIA B200
    architecture: blackwell
    memory: 180GiB
    memory_speed: 8TB/s
    tflops: {bf16: 2250, fp8: 4500, fp4: 9000}
    cores: 148
    power: 1000W
    source: stas00/ml-engineering@744d01e, compute/accelerator/README.md; the count of cores is customary
  b300: {preset: b200, title: NVIDIA B300, compute_class: blackwell-ultra, memory: 288GB, tflops: {fp4: 12600}}
  gb200: {preset: b200, title: NVIDIA GB200, memory: 186GiB, tflops: {bf16: 2500, fp8: 5000, fp4: 10000}, power: 1200W}
  gb300: {preset: gb200, title: NVIDIA GB300, compute_class: blackwell-ultra, memory: 288GB, tflops: {fp4: 15000}, power: 1400W}
  mi300x:
    title: AMD MI300X
    architecture: cdna
    memory: 192GiB
    memory_speed: 5.3TB/s
    tflops: {bf16: 1307, fp8: 2610}
    cores: 304
    power: 750W
    source: stas00/ml-engineering@744d01e, compute/accelerator/README.md
  mi355x:
    preset: mi300x
    title: AMD MI355X
    memory: 288GiB
    memory_speed: 8TB/s
    tflops: {bf16: 2500, fp8: 5000, fp4: 10100}
    cores: 256
    power: 1400W
  ascend-910:
    title: Ascend 910
    architecture: ascend
    memory: 32GiB
    memory_speed: 1.2TB/s
    tflops: {bf16: 256}
    cores: 32
    power: 310W
    source: customary figures, not checked against a Huawei data sheet
  ascend-910b: {preset: ascend-910, title: Ascend 910B, memory: 64GiB, memory_speed: 1.6TB/s, tflops: {bf16: 313}, cores: 24, power: 400W}
  # One of the two processors of a module.
  ascend-910c: {preset: ascend-910b, title: Ascend 910C, tflops: {bf16: 376}}
  cpu: {title: CPU, architecture: cpu, source: generic}
