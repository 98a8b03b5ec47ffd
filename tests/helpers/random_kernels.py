"""Random entries of a manifest, with every kind of signature, expression and launch."""

import hashlib

from kernmill_runtime.dtypes import DTYPES
from kernmill_runtime.manifest import format_entry, format_manifest

NUMBERS = [*"011223479", "16", "-1", "-3", "0.5", "-2.5", "0.0", "1e30", "True"]
NUMBERS += ["2**31", "2**53", "2**63", "2**64", "10**30"]
OPERATORS = [*"++--**/%%&|^<>", "//", "//", "**", "<<", ">>", "<=", ">=", "==", "!=", "and", "or"]
CASTS = [name for name, dtype in DTYPES.items() if dtype.code]
BINARY = bytes(512)

# Each has the sizes m and n, and the tensors x and out.
SIGNATURES = [
    ["x input T m,n", "out output T m,n in_place"],
    ["x input T m,n leading_axes strided", "out output T m,n leading_axes strided in_place"],
    ["x input T m,n transposable", "bias input T n optional", "out output T n,m*2"],
    ["x input T m?,n", "packed input int4 m?,n", "out output T m?,half"],
    ["x input T m,n strided", "cache update T m,n strided", "out output T extra"],
    [
        "x input T batch,m?,k leading_axes broadcast strided transposable",
        "y input T batch,k,n? leading_axes broadcast strided transposable",
        "out output T batch,m?,n? leading_axes strided",
    ],
    [
        "x input T m,n leading_axes broadcast",
        "y input T m,k leading_axes broadcast strided optional",
        "out output T m,n leading_axes",
    ],
]


def argument(text):
    name, role, dtype, shape, *flags = text.split()
    entry = {"name": name, "role": role, "type": dtype, "shape": shape.replace("?", "").split(",")}
    entry["optional_axes"] = [n for n, size in enumerate(shape.split(",")) if "?" in size]
    return entry | {flag: ["x"] if flag == "in_place" else True for flag in flags}


def expression(rng, names, tensors, depth=3):
    def part():
        return expression(rng, names, tensors, depth - rng.choice([1, 1, 2]))

    tensor = rng.choice(tensors)
    if depth <= 0:
        of_tensors = [
            f"stride({tensor}, {rng.choice([0, -1, 1, -2, 'm % 2'])})",
            f"leading_{rng.choice(['size', 'stride'])}({tensor}, {rng.randrange(3)})",
            f"aligned({tensor}, {rng.choice([8, 16, 128, '(16 if n % 2 else 64)'])})",
            f"numel({tensor})",
        ]
        return rng.choice(rng.choice([names, names, names, NUMBERS, NUMBERS[:8], of_tensors]))
    forms = [
        *[lambda: f"(({part()}) {rng.choice(OPERATORS)} ({part()}))"] * 9,
        lambda: f"({rng.choice(['-', '+', 'not '])}({part()}))",
        lambda: f"({part()} if {part()} else {part()})",
        lambda: f"({part()} < {part()} <= {part()})",
        lambda: f"({part()} {rng.choice(['in', 'not in'])} ({part()}, 1, 'a'))",
        lambda: f"{rng.choice(['min', 'max', 'cdiv', 'cdiv', 'gcd'])}({part()}, {part()})",
        lambda: f"{rng.choice(['abs', 'next_pow2', 'log2', rng.choice(CASTS)])}({part()})",
        lambda: f"index({rng.choice(['mode', part()])}, ('b', 1, 'a', {part()}, 'c'))",
        lambda: f"((mode if {part()} else T) {rng.choice(['==', '!=', '<'])} 'fp32')",
        lambda: f"(mode in ('a', 'c') and {part()})",
        lambda: f"(({part()}, n % 2) in ((1, 0), (2, {rng.choice(names)}), (scale,), 3))",
    ]
    return rng.choice(forms)()


def random_launch(rng, number, draw, tensors, is_gpu):
    parameters = [[name, "pointer"] for name in tensors]
    parameters += [["scale", "float32"], ["step", "int64"], ["m", "int32"]]
    parameters += [[draw(), rng.choice([*CASTS, *["float64"] * 30])] for _ in range(2)]
    launch = {"symbol": f"entry{number}", "parameters": parameters}
    if not is_gpu:
        return launch
    descriptor = {"tensor": "x", "type": "float16", "swizzle": rng.choice([0, 64, 128])}
    descriptor |= {"shape": ["m", "3", "n", "64"], "block": [1, 1, "min(n, 8)", 64]}
    descriptor |= rng.choice(
        [{}, {"strides": ["n * 4096", "n * 128", "128"]}, {"windows": list("321211")}]
    )
    parameters.append(["boxes", "descriptor"])
    return launch | {
        "grid": ["m * 16", rng.choice(["1", "n * 9", "m % 3", draw(1)])],
        "block": ["32 * (1 + n % 2)"],
        "shared": rng.choice(["0", "n * 32"]),
        "cluster": rng.choice([[], [], ["2"], ["2 ** (n % 6)"]]),
        "descriptors": {"boxes": descriptor},
        "scratch": rng.choice([[], [0, 16]]),
        "starts_early": rng.random() < 0.3,
        "cooperative": rng.random() < 0.2,
    }


def random_variant(rng, number, tensors, needs, is_gpu):
    names = ["m", "n", "half", "step", "scale", "tile", "T.size"]

    def draw(depth=3):
        return expression(rng, names, tensors, depth)

    let = {"first": draw()}
    names.append("first")
    let["cheapest"] = f"min({draw(2)} for (tile,) in ((2,), (5,), ({rng.choice([64, draw(1)])},)))"
    names.append("cheapest")
    file = {"path": "binary", "sha256": hashlib.sha256(BINARY).hexdigest()}
    is_zeroed = is_gpu and rng.random() < 0.5  # on the CPU, the made-up address would be written
    workspace = [
        {"name": "space", "type": rng.choice(["float32", "int4"]), "zeroed": is_zeroed}
        | {"shape": ["m", rng.choice(["n + 1", f"{draw(1)} % 9"])]}
    ][: rng.randrange(2)]
    passed = [*tensors, *(each["name"] for each in workspace)]
    launches = [random_launch(rng, n, draw, passed, is_gpu) for n in range(rng.choice([1, 1, 2]))]
    has_ptx = is_gpu and rng.random() < 0.5
    return {
        "id": f"v{number}",
        "implementation": f"v{number // 3}",  # with different `let` names, as after a merge
        "order": number,
        "target": "any",
        "types": {"T": "float32"},
        "options": rng.choice([{}, {}, {}, {"mode": "a"}]),
        "constants": {"tile": rng.choice([2, 5, 64])},
        "needs": ["sm_80"] if is_gpu and number == 3 else needs,
        "zeros": rng.choice([[], ["m"], ["m", "n", "k", "half", "m*2"]]),
        "let": let,
        "guards": [draw(2) for _ in range(rng.randrange(2))],
        "suits": [draw() for _ in range(rng.randrange(2))],
        "workspace": workspace,
        "launches": [each | ({"ptx": file} if has_ptx else {}) for each in launches],
        "binary": file | {"evidence": "device"},
    }


def random_tree(rng, ids, depth):
    if not depth:
        return rng.sample(ids, rng.randrange(3))
    then, otherwise = (random_tree(rng, ids, rng.randrange(depth)) for _ in range(2))
    size = rng.choice(["m", "n", "m * n", "n / 3", "step", "n % 2 == 0"])
    return {"size": size, "below": rng.choice([1, 2.5, 4, 100]), "then": then, "else": otherwise}


def random_entry(rng, needs, is_gpu):
    arguments = [*map(argument, rng.choice(SIGNATURES))]
    arguments[-1]["zeroed"] = is_gpu and not {"strided", "in_place"} & arguments[-1].keys()
    tensors = [each["name"] for each in arguments]
    scalars = [
        {"name": "scale", "role": "input", "type": "float32", "default": 1.5},
        {"name": "step", "role": "input", "type": "int64"},
    ]
    variants = [random_variant(rng, number, tensors, needs, is_gpu) for number in range(5)]
    variants[0]["options"] = {}
    table = {"types": {"T": "float32"}, "options": {}, "targets": ["any"], "device": "any"}
    table["tree"] = random_tree(rng, [each["id"] for each in variants], 3)
    return {
        "arguments": [*arguments[:-1], *scalars, arguments[-1]],
        "sizes": [["half", "n // 2"]],
        "requires": rng.choice([[], ["step < n + 50"], ["m != 3 or aligned(out, 32)"]]),
        "options": [["mode", ["a", "b", "c"]]],
        "dispatch": [table][: rng.randrange(2)],
        "variants": variants,
    }


def write_random_bundle(folder, rng, kernels, needs, is_gpu):
    entries = {f"kernel{n}": random_entry(rng, needs, is_gpu) for n in range(kernels)}
    texts = {name: format_entry(name, entry) for name, entry in entries.items()}
    (folder / "manifest.json").write_bytes(format_manifest(texts))
    (folder / "binary").write_bytes(BINARY)
