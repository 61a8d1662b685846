"""The cluster as things on a floor: racks, cables, optics, power and cost."""
