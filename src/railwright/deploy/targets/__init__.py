"""One exporter per target. Their templates are in ../templates."""

from railwright.deploy.target import Target
from railwright.deploy.targets import (
    containerlab,
    hccl,
    host,
    ibsim,
    kubernetes,
    lists,
    nccl,
    netbox,
    slurm,
    sonic,
    switches,
)

TARGETS: dict[str, Target] = {
    "bom": lists.BOM,
    "cables": lists.CABLES,
    "frr": switches.FRR,
    "sonic": sonic.TARGET,
    "cumulus": switches.CUMULUS,
    "eos": switches.EOS,
    "nxos": switches.NXOS,
    "host": host.TARGET,
    "nccl": nccl.TARGET,
    "hccl": hccl.TARGET,
    "slurm": slurm.TARGET,
    "kubernetes": kubernetes.TARGET,
    "containerlab": containerlab.TARGET,
    "netbox": netbox.TARGET,
    "ibsim": ibsim.TARGET,
}
