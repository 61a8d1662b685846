#!/bin/sh
# {{ header }}
# None of this survives a reboot, so run it at each start.
set -eu

# Undo what an earlier run did to DCQCN's knobs. A reboot does too, and empties /run.
restore_knobs() {
    for record in "$kept"/*; do
        [ -f "$record" ] || continue
        read -r value file < "$record"
        echo "$value" > "$file"
        rm "$record"
    done
}

{% if knobs %}
set_knob() {
    value=$(cat "$1")
    mkdir -p "$kept"
    echo "$value $1" > "$kept/${1##*/}"
    echo "$2" > "$1"
}

{% endif %}
configure() {
    interface=$1 device=$2
    mlnx_qos -i "$interface" --trust dscp
{% for dscp, priority in remapped.items() %}
    mlnx_qos -i "$interface" --dscp2prio set,{{ dscp }},{{ priority }}
{% endfor %}
    mlnx_qos -i "$interface" --prio_tc 0,1,2,3,4,5,6,7
    mlnx_qos -i "$interface" --tsa {{ algorithms }} --tcbw {{ percents }}
    mlnx_qos -i "$interface" --pfc {{ pfc }}
    mlnx_qos -i "$interface" --cable_len {{ cable_m }}
    cma_roce_tos -d "$device" -t {{ traffic_class }}
    ecn=/sys/class/net/$interface/ecn
{% for priority in marking %}
    echo 1 > "$ecn/roce_np/enable/{{ priority }}"
    echo {{ reacts }} > "$ecn/roce_rp/enable/{{ priority }}"
{% endfor %}
    echo {{ cnp.dscp }} > "$ecn/roce_np/cnp_dscp"
    echo {{ cnp.priority }} > "$ecn/roce_np/cnp_802p_prio"
    kept=/run/railwright/knobs/$device
    restore_knobs
{% if knobs %}
    knobs=/sys/kernel/debug/mlx5/$(basename "$(readlink -f "/sys/class/infiniband/$device/device")")/cc_params
{% for name, value in knobs.items() %}
{% if name == "np_min_time_between_cnps" %}
    set_knob "$ecn/roce_np/min_time_between_cnps" {{ value }}
{% else %}
    set_knob "$knobs/{{ name }}" {{ value }}
{% endif %}
{% endfor %}
{% endif %}
}

{% for interface, device in ports %}
configure {{ interface }} {{ device }}
{% endfor %}
