<system version="1">
  <!-- {{ header }} -->
{% for affinity, bridges in cpus %}
  <cpu numaid="{{ loop.index0 }}" affinity="{{ affinity }}">
  {% for address, devices in bridges.items() %}
    <pci busid="{{ address }}" class="0x060400" {{ link }} vendor="0x0000" device="0x0000" subsystem_vendor="0x0000" subsystem_device="0x0000">
    {% for address, pci_class in devices %}
      <pci busid="{{ address }}" class="{{ pci_class }}" {{ link }}/>
    {% endfor %}
    </pci>
  {% endfor %}
  </cpu>
{% endfor %}
</system>
