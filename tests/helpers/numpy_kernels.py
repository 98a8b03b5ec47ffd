"""Verifies a NumPy model of a kernel's arithmetic, with the cases and the comparison of a build."""

import numpy as np

from kernmill.verify.action import Verification
from kernmill.verify.cases import CaseFinder
from kernmill.verify.compare import ResultComparer
from kernmill.verify.data import element_type
from kernmill.verify.data_kinds import NAN, SEARCHED
from kernmill.verify.predicates import PredicateSearch
from kernmill.verify.reference import Reference, TestCase
from kernmill.verify.special_values import is_defined_on_nan
from kernmill.verify.verifier import open_solver
from sample_config import read

_REST = "\nreference: f.py:f\nimplementations: {k: {backend: c, source: k.c}}\n"


class Model:
    """`reference` is the source of a lambda. It is written to the current folder."""

    def __init__(self, folder, config, reference, arrays=()):
        imports = "import torch, torch.nn.functional as F" if arrays else "import math, numpy as np"
        (folder / "f.py").write_text(f"{imports}\nf = ({reference})\n")
        self.spec = spec = read(config + _REST)
        launch = {"types": {}, "options": {}, "needs": [], "constants": {}, "workspace": []}
        launch |= {"guards": [], "zeros": [], "launches": []}
        settings = Verification(
            "", launch, spec.signature.to_json(), ("f.py", "f", *arrays), data=spec.data,
            shapes=spec.implementations[0].shapes,
        )  # fmt: skip
        self.solver = open_solver(settings)
        self.cases = CaseFinder(self.solver, settings, on_device=True).find().cases
        self.reference = Reference(settings.reference, spec.data)

    def tests(self):
        for case in self.cases:
            signature = self.solver.signature.given(case.values)
            test = TestCase(signature, {}, self.spec.data, case, self.solver.scope(case.values))
            if case.data == SEARCHED:
                yield from PredicateSearch(self.reference, test, is_thorough=True).tests()
            elif case.data != NAN or is_defined_on_nan(test, self.reference.trace(test)):
                yield test

    def first_error(self, kernel):
        """`kernel` gets floats as float32 or float64. Its results are rounded to their dtypes."""
        for test in self.tests():
            expectation = self.reference.expect(test)
            given = {
                name: array.astype(np.float32 if test.dtype(name).is_float else array.dtype)
                if array.dtype != np.float64
                else array
                for name, array in expectation.given.items()
            }
            for scalar in test.signature.scalars:
                given[scalar.name] = element_type(test.dtype(scalar.name)).type(
                    test.scope[scalar.name]
                )
            with np.errstate(all="ignore"):
                returned = kernel(**given)
                returned = returned if isinstance(returned, tuple) else (returned,)
                results = {
                    name: np.array(each).astype(element_type(test.dtype(name)), "C")
                    for (name, *_), each in zip(test.signature.written, returned, strict=True)
                }
            for name, got in results.items():
                tolerance = self.spec.tolerance
                comparer = ResultComparer(
                    self.reference, test, expectation, name, tolerance, results
                )
                if (wrong := comparer.wrong(got)).any():
                    return f"on {test.case}, {comparer.describe(got, wrong, np.empty(0), '')}"
        return None
