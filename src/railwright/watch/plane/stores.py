"""Which store a controller uses."""

from railwright.errors import bad_input
from railwright.extras import extra
from railwright.watch.options import ControllerOptions
from railwright.watch.plane.addresses import Address, read_address
from railwright.watch.plane.identity import TlsFolder
from railwright.watch.plane.sqlite import SqliteStore
from railwright.watch.plane.store import Store


async def open_store(options: ControllerOptions) -> Store:
    if not options.etcd:
        if options.etcd_tls:
            raise bad_input("it has no use without --etcd", "--etcd-tls")
        return SqliteStore(options.state)
    extra("aetcd", "watch")
    from railwright.watch.plane.etcd import EtcdStore

    tls = TlsFolder(options.etcd_tls) if options.etcd_tls else None
    return EtcdStore([_endpoint(each, bool(tls)) for each in options.etcd], options.etcd_prefix, tls)


def _endpoint(text: str, has_tls: bool) -> Address:
    """etcd's own tools write them as URLs."""
    scheme, _, rest = text.rpartition("://")
    if scheme not in ("", "https" if has_tls else "http"):
        raise bad_input("write HOST:PORT, or https://HOST:PORT with --etcd-tls, or http:// without", "--etcd")
    return read_address(rest.rstrip("/"), "--etcd", has_tls=has_tls, tls_option="--etcd-tls")
