"""What the tests of exports share."""

import csv
import tempfile
from collections import Counter
from pathlib import Path

import railwright as rw

SMALL = {
    "nodes": 4,
    "node": {"preset": "dgx-h100", "gpus": 2},
    "fabric": {"transport": "roce", "switch": {"ports": 4}},
}
NETWORKS = ("compute", "storage", "management")


def build(cluster):
    return rw.build_fabric(rw.load_cluster(cluster))


def texts_in(folder):
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_text("utf-8") for file in files}


def exported(cluster, to="all"):
    with tempfile.TemporaryDirectory() as folder:
        rw.export(build(cluster), to, folder)
        return texts_in(Path(folder))


def table(files, path):
    return list(csv.DictReader(files.get(path, "").splitlines()))


def repeated(values):
    return [value for value, count in Counter(values).items() if count > 1]
