#!/bin/sh
# {{ header }}
# Puts each NIC's interrupts on the control cores of its NUMA node. Stop irqbalance first.
set -eu
for device in {{ devices | join(" ") }}; do
    pci=/sys/class/infiniband/$device/device
    case "$(cat "$pci/numa_node")" in
{% for each in numa %}
        {{ loop.index0 }}) cores={{ each.control }} ;;
{% endfor %}
        *) cores={{ numa[0].control }} ;;
    esac
    for irq in "$pci"/msi_irqs/*; do
        echo "$cores" > "/proc/irq/${irq##*/}/smp_affinity_list"
    done
done
