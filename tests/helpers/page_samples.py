"""Made-up reports, manifests and records of a matmul, as inputs for the report page."""

import itertools
import json
import math
import zlib

from kernmill.records.record import (
    DeviceModel,
    DeviceResult,
    Record,
    Winner,
    flavor_text,
    parse_shape,
    shape_text,
)

H100 = DeviceModel("NVIDIA H100 80GB HBM3", "sm_90", 2900)
SIGNATURE = {
    "arguments": [
        {"name": "a", "role": "input", "type": "T", "shape": ["m", "k"]},
        {"name": "b", "role": "input", "type": "T", "shape": ["k", "n"]},
        {"name": "out", "role": "output", "type": "T", "shape": ["m", "n"]},
    ],
    "sizes": [],
    "requires": [],
    "options": [],
    "flops": "2 * m * n * k",
}
SHAPES = [
    shape_text(dict(zip("mnk", sizes, strict=True)))
    for sizes in [
        *((size,) * 3 for size in (128, 256, 512, 1024, 2048, 4096, 8192)),
        *((rows, 4096, 4096) for rows in (1, 16, 64, 256)),
        (301, 523, 777),
        (8192, 8192, 128),
        (128, 128, 16384),
        (2048, 11008, 4096),
    ]
]


def space(**values):
    return [dict(zip(values, each, strict=True)) for each in itertools.product(*values.values())]


def modelled_time(tunables, shape, peak=750e6, copy_rate=2.9e6):
    """Microseconds: large tiles are efficient, but leave processors idle on small shapes."""
    size, rows, columns = parse_shape(shape), tunables["BM"], tunables["BN"]
    waves = math.ceil(math.ceil(size["m"] / rows) * math.ceil(size["n"] / columns) / 132)
    efficiency = 1 / (1 + 12 / rows + 12 / columns) / (1 + 0.4 / tunables["num_stages"] ** 2)
    compute = waves * 132 * 2 * rows * columns * size["k"] / peak / efficiency
    traffic = 2 * (size["m"] * size["k"] + size["k"] * size["n"] + size["m"] * size["n"])
    noise = zlib.crc32(f"{tunables}{shape}".encode()) % 100 / 5000
    return (3 + max(compute * (1 + 4 / tunables["BK"]), traffic / copy_rate * 1.1)) * (1 + noise)


class Sample:
    def __init__(self, root):
        self.root = root
        self.report = {"format": 1, "errors": [], "variants": []}
        self.kernels = {}
        self.records = {}

    def put(self, name, content):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_bytes(content)

    def variant(self, name, tunables=(), kernel="matmul", built=True, log=None, **fields):
        """It is in the report if `built`, and in the bundle too if it is ok."""
        entry = {
            "kernel": kernel,
            "id": name,
            "implementation": "tiled",
            "target": "sm_90",
            "types": {"T": "float16"},
            "tunables": dict(tunables),
            "hinted": True,
            "status": "ok",
            "evidence": "device",
            "files": [],
        } | fields
        if log is not None:
            entry["files"] = [f"generated/{kernel}/{name}/compile.log"]
            self.put(entry["files"][0], log)
        if built:
            self.report["variants"].append(entry)
        if built and entry["status"] == "ok":
            binary = {"sha256": f"sha of {name}", "evidence": entry["evidence"]}
            bundled = self.kernels.setdefault(kernel, SIGNATURE | {"variants": []})
            bundled["variants"].append(entry | {"binary": binary})
        return entry

    def time(self, entry, us, device=H100, **fields):
        kernel, name = entry["kernel"], entry["id"]
        record = self.records.setdefault((kernel, device), Record(kernel, device))
        flavor = flavor_text(entry["types"], entry.get("options", {}))
        identity = {key: entry[key] for key in ("implementation", "target", "hinted", "tunables")}
        digests = {"sha256": f"sha of {name}", "launch": "", "checks": ""}
        record.results[name] = DeviceResult(
            name, flavor=flavor, us=us, **identity, **digests | fields
        )
        for shape in us:
            old, time = record.winners.get((flavor, shape)), record.time(name, shape)
            if time and (old is None or time < record.time(old.winner, shape)):
                record.winners[flavor, shape] = Winner(flavor, shape, name, 0.01, "")

    def dispatch(self, tree, device=H100, dtype="float16"):
        entry = {"device": device.name, "architecture": device.architecture, "tree": tree}
        entry |= {"targets": [device.architecture], "types": {"T": dtype}, "options": {}}
        self.kernels["matmul"].setdefault("dispatch", []).append(entry)

    def write(self):
        self.put("generated/report.json", json.dumps(self.report).encode())
        if self.kernels:
            manifest = {"format": 2, "kernels": self.kernels}
            self.put("generated/bundle/manifest.json", json.dumps(manifest).encode())
        for record in self.records.values():
            self.put(record.path, record.to_bytes())


def split(size, below, then, otherwise):
    return {"size": size, "below": below, "then": then, "else": otherwise}


def name_of(tunables):
    return "tiled-" + "-".join(f"{name}{value}" for name, value in tunables.items())


def add_ten_thousand(sample, shapes):
    tiles = [16 * step for step in range(1, 11)]
    for tunables in space(BM=tiles, BN=tiles, BK=tiles, num_stages=range(1, 11)):
        name = name_of(tunables)
        if tunables["BK"] == 48:
            reason = "tiled.py:12: arange's range must be a power of 2"
            log = f"{reason}\n\nwhile compiling generated/matmul/{name}/tiled.py\n".encode()
            sample.variant(name, tunables, status="failed", reason=reason, log=log)
        else:
            times = {shape: modelled_time(tunables, shape) for shape in shapes}
            sample.time(sample.variant(name, tunables), times)
