# {{ header }}
# Each port has the route to its own rail. A table of its own sends what starts at its address out of it.
network:
  version: 2
  ethernets:
{% for port in ports %}
    {{ port.interface }}:
      mtu: {{ mtu }}
      addresses: [{{ port.address }}/{{ port.length }}]
      routes:
        - {to: {{ port.lane.prefix }}, via: {{ port.gateway }}}
  {% for prefix in port.lane.reaches %}
    {% if prefix != port.lane.prefix %}
        - {to: {{ prefix }}, via: {{ port.gateway }}, metric: {{ port.table }}}
    {% endif %}
        - {to: {{ prefix }}, via: {{ port.gateway }}, table: {{ port.table }}}
  {% endfor %}
      routing-policy:
        - {from: {{ port.address }}/32, table: {{ port.table }}, priority: {{ 1000 + port.table }}}
{% endfor %}
