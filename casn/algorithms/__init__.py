"""The algorithms, by the name of their row in a table."""

from casn.algorithms.base import Algorithm
from casn.algorithms.casn import CaSN, CaSNWithIRM, CaSNWithMMD
from casn.algorithms.erm import ERM

ROWS: dict[str, type[Algorithm]] = {
    "erm": ERM,
    "casn-base": CaSN,
    "casn-irm": CaSNWithIRM,
    "casn-mmd": CaSNWithMMD,
}
