"""The algorithms, by the name of their row in a table."""

from casn.algorithms.alignment import CORAL, MMD
from casn.algorithms.base import Algorithm
from casn.algorithms.boosting import Boosting
from casn.algorithms.casn import CaSN, CaSNWithIRM, CaSNWithMMD, CaSNWithoutM
from casn.algorithms.dann import CDANN, DANN
from casn.algorithms.erm import ERM
from casn.algorithms.groupdro import GroupDRO
from casn.algorithms.irm import IRM
from casn.algorithms.learner import Learner
from casn.algorithms.mixup import Mixup
from casn.algorithms.mldg import MLDG
from casn.algorithms.reference import Logistic, Majority, Reference
from casn.algorithms.tfidf import Tfidf

NETWORKS: dict[str, type[Algorithm]] = {
    "erm": ERM,
    "irm": IRM,
    "groupdro": GroupDRO,
    "mixup": Mixup,
    "mldg": MLDG,
    "mmd": MMD,
    "coral": CORAL,
    "dann": DANN,
    "cdann": CDANN,
    "casn-base": CaSN,
    "casn-irm": CaSNWithIRM,
    "casn-mmd": CaSNWithMMD,
    "casn-no-m": CaSNWithoutM,
}
REFERENCES: dict[str, type[Reference]] = {
    "majority": Majority,
    "logistic": Logistic,
    "boosting": Boosting,
    "tfidf": Tfidf,
}
ALGORITHMS: dict[str, type[Learner]] = {**NETWORKS, **REFERENCES}


def name_of(learner: type[Learner]) -> str:
    """A user's algorithm is called as its class is."""
    names = {kind: name for name, kind in ALGORITHMS.items()}
    return names.get(learner, learner.__name__.lower())
