#!/bin/sh
# {{ header }}
set -eu
{% for host in hosts %}
{% set node = loop.index0 %}
kubectl label node {{ host }} --overwrite railwright/fabric=compute{% for name, group in levels.items() %} railwright/{{ name }}={{ name }}-{{ group[node] }}{% endfor +%}
{% endfor %}
