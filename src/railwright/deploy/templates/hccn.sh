#!/bin/sh
# {{ header }}
set -eu
{% for port in ports %}
hccn_tool -i {{ port.nic }} -ip -s address {{ port.address }} netmask 255.255.255.252
hccn_tool -i {{ port.nic }} -gateway -s gateway {{ port.gateway }}
hccn_tool -i {{ port.nic }} -netdetect -s address {{ port.gateway }}
hccn_tool -i {{ port.nic }} -mtu -s size {{ mtu }}
hccn_tool -i {{ port.nic }} -pfc -s bitmap {{ pfc }}
{% endfor %}
