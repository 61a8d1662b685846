#!/bin/sh
# {{ header }}
# Runs a rank on the job's cores of its own NUMA node: srun bind.sh python train.py
set -eu
case "${LOCAL_RANK:-${SLURM_LOCALID:-${OMPI_COMM_WORLD_LOCAL_RANK:?no local rank is set}}}" in
{% for each in numa %}
{% set node = loop.index0 %}
{% if node in numa_of_rank %}
    {% for home in numa_of_rank %}{% if home == node %}{{ "|" if loop.index0 > numa_of_rank.index(node) else "    " }}{{ loop.index0 }}{% endif %}{% endfor %}) exec numactl --physcpubind={{ each.data }} --preferred={{ node }} "$@" ;;
{% endif %}
{% endfor %}
    *) echo "bind.sh: this node has {{ numa_of_rank | length }} ranks" >&2; exit 2 ;;
esac
