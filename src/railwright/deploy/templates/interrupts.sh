#!/bin/sh
# {{ header }}
# Puts each NIC's interrupts on the control cores of its NUMA node. Stop irqbalance first.
set -eu

pin() {
    pci=/sys/class/infiniband/$1/device
    case "$(cat "$pci/numa_node")" in
{% for each in numa %}
        {{ loop.index0 }}) cores={{ each.control }} ;;
{% endfor %}
        *) cores={{ numa[0].control }} ;;
    esac
    for irq in "$pci"/msi_irqs/*; do
        echo "$cores" > "/proc/irq/${irq##*/}/smp_affinity_list"
    done
}

{% for device in devices %}
pin {{ device }}
{% endfor %}
