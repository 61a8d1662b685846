# {{ header }}
{% for name, tier, members in hypernodes %}
---
apiVersion: topology.volcano.sh/v1alpha1
kind: HyperNode
metadata: {name: {{ name }}}
spec:
  tier: {{ tier }}
  members:
  {% for member in members %}
    - {type: {{ "Node" if tier == 1 else "HyperNode" }}, selector: {exactMatch: {name: "{{ member }}"}}}
  {% endfor %}
{% endfor %}
