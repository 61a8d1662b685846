"""Collectives that really run: the verified schedules, over shared memory, TCP and RDMA."""
