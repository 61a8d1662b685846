# {{ header }}
name: "{{ name }}"
topology:
  nodes:
{% for switch in switches %}
    "{{ switch.name }}":
      kind: linux
      image: frrouting/frr:v8.4.1
      binds:
        - frr/daemons:/etc/frr/daemons
        - frr/{{ switch.name }}/frr.conf:/etc/frr/frr.conf
        - frr/{{ switch.name }}/interfaces.sh:/interfaces.sh
      exec: [sh /interfaces.sh]
{% endfor %}
{% for name, ports in hosts.items() %}
    "{{ name }}":
      kind: linux
      image: wbitt/network-multitool:3.22.2
      exec:
  {% for port in ports %}
        - ip link set dev {{ port.interface }} mtu {{ mtu }} up
        - ip address add {{ port.address }}/{{ port.length }} dev {{ port.interface }}
        - ip route add {{ port.lane.prefix }} via {{ port.gateway }}
    {% for prefix in port.lane.reaches %}
        - ip route add {{ prefix }} via {{ port.gateway }} table {{ port.table }}
    {% endfor %}
        - ip rule add from {{ port.address }} table {{ port.table }}
  {% endfor %}
{% endfor %}
  links:
{% for a, b in links %}
    - endpoints: ["{{ a }}", "{{ b }}"]
{% endfor %}
