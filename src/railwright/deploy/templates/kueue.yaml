# {{ header }}
apiVersion: kueue.x-k8s.io/v1beta2
kind: Topology
metadata: {name: railwright}
spec:
  levels:
{% for name in levels | reverse %}
    - nodeLabel: railwright/{{ name }}
{% endfor %}
    - nodeLabel: kubernetes.io/hostname
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: railwright}
spec:
  nodeLabels: {railwright/fabric: compute}
  topologyName: railwright
