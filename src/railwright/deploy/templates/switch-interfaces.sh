#!/bin/sh
# {{ header }}
# Run it before FRR starts.
set -eu
sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1
# Hash on ports too, since RoCE's queue pairs differ only in their source port. The seed needs Linux 6.11.
sysctl -qw net.ipv4.fib_multipath_hash_policy=1
sysctl -eqw net.ipv4.fib_multipath_hash_seed={{ switch.hash_seed }}
ip link set lo up
{% for tenant, vlan in tenant_vlans %}
ip link add {{ tenant }} up type vrf table {{ 1000 + vlan }}
{% endfor %}
{% for port in switch.ports %}
{% set name = names[port.link] %}
ip link set dev {{ name }} mtu {{ mtu }}{{ " master " ~ port.tenant if port.tenant }} up
  {% for tenant, vlan in tenant_vlans if not port.address %}
ip link add link {{ name }} name {{ name }}.{{ vlan }} master {{ tenant }} up type vlan id {{ vlan }}
  {% endfor %}
{% endfor %}
