"""Makes scenarios from a seed. A scenario is a graph, a script of calls and the tags of their features."""

from random import Random

from parity.oracle.scenarios import extended, general, options, shared
from parity.oracle.values import Spec

FAMILIES = {
    "general": (general.scenario, 605),
    "shared": (shared.scenario, 200),
    "extended": (extended.scenario, 450),
    "options": (options.scenario, 200),
}


def generate(family: str, seed: int) -> list[Spec]:
    make, count = FAMILIES[family]
    return [
        {"id": f"{family[0]}{index:03}", "family": family, **make(Random(f"{seed}/{family}/{index}"), index)}
        for index in range(count)
    ]
