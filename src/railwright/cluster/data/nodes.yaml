# Scale-up speeds are one way. Vendors usually quote twice that.
# NUMA and core speeds are left at their defaults, which are assumptions.
# Heights and power are customary figures, not checked against data sheets. A tray of an NVL72 has its share of the
# rack's NVLink switches and power shelves.
version: 1
nodes:
  dgx-h100:
    accelerator: h100
    gpus: 8
    nics: 8
    nic: connectx-7
    domain_gpus: 8
    scale_up: {title: NVLink, kind: switch, speed: 450GB/s, efficiency: 0.83, reduces: true}
    pcie: {generation: 5}
    rack_units: 8
    power: 10.2kW
    source: stas00/ml-engineering@744d01e, network/README.md; efficiency from published ring plateaus
  dgx-h200: {preset: dgx-h100, accelerator: h200}
  dgx-a100:
    preset: dgx-h100
    accelerator: a100
    nic: connectx-6
    scale_up: {speed: 300GB/s, efficiency: 0.8, reduces: false}
    pcie: {generation: 4}
    rack_units: 6
    power: 6.5kW
  dgx-b200:
    preset: dgx-h100
    accelerator: b200
    scale_up: {speed: 900GB/s, efficiency: 0.8}
    rack_units: 10
    power: 14.3kW
  dgx-b300: {preset: dgx-b200, accelerator: b300, nic: connectx-8, pcie: {generation: 6}}
  # A node is one compute tray; 18 of them make a rack.
  gb200-nvl72: {preset: dgx-b200, accelerator: gb200, gpus: 4, nics: 4, domain_gpus: 72, rack_units: 2, power: 6.7kW}
  gb300-nvl72: {preset: gb200-nvl72, accelerator: gb300, nic: connectx-8, pcie: {generation: 6}, power: 7.5kW}
  gh200:
    accelerator: gh200
    gpus: 4
    nics: 4
    nic: slingshot-11
    domain_gpus: 4
    scale_up: {title: NVLink, kind: mesh, speed: 450GB/s, mesh_links: 3, efficiency: 0.8}
    numa_nodes: 4
    rack_units: 2
    power: 3.2kW
    source: the four-way node of Alps (eth-cscs/cscs-docs); NVLink speed as for dgx-h100
  mi300x:
    accelerator: mi300x
    gpus: 8
    nics: 8
    nic: connectx-7
    domain_gpus: 8
    scale_up: {title: xGMI, kind: mesh, speed: 448GB/s, mesh_links: 7, efficiency: 0.78}
    library: rccl
    rack_units: 8
    power: 10kW
    source: stas00/ml-engineering@744d01e, network/README.md; efficiency from published MI355X plateaus
  mi355x: {preset: mi300x, accelerator: mi355x, scale_up: {speed: 535.5GB/s}, power: 15kW}
  cpu-hpc:
    accelerator: cpu
    gpus: 128
    nics: 1
    nic: connectx-6
    library: mpi
    rack_units: 1
    power: 1kW
    source: a generic two-socket server
  atlas-800:
    accelerator: ascend-910
    gpus: 8
    nics: 8
    nic: ascend-100g
    domain_gpus: 4
    scale_up: {title: HCCS, kind: mesh, speed: 90GB/s, mesh_links: 3}
    pcie: {generation: 4}
    library: hccl
    power: 5.6kW
    source: two HCCS groups of four from Ascend/mind-cluster@22bb3d98; the HCCS speed is an assumption
  atlas-800t-a2:
    preset: atlas-800
    accelerator: ascend-910b
    nic: ascend-200g
    domain_gpus: 8
    scale_up: {speed: 196GB/s, mesh_links: 7, efficiency: 0.65}
    source: >-
      a mesh of 7 x 56 GB/s two-way links, from third-party accounts of Huawei's specification; efficiency from
      the bandwidths in gameofdimension/limulidae, which give no message size
  atlas-a3:
    accelerator: ascend-910c
    gpus: 16
    nics: 16
    nic: ascend-200g
    domain_gpus: 16
    scale_up: {title: HCCS, kind: switch, speed: 196GB/s}
    library: hccl
    rack_units: 10
    power: 14.6kW
    source: >-
      16 processors in 8 modules from Ascend/mind-cluster@22bb3d98; 784 GB/s two-way per module from
      third-party accounts. The SIO link inside a module is left out. A full SuperPoD is domain_gpus 768.
