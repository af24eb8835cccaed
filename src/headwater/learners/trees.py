from math import ceil, log, prod

import numpy as np
from pydantic import Field

from headwater.core import settings as base
from headwater.core.batch import Floats
from headwater.core.context import Context
from headwater.core.state import Fixed, State
from headwater.learners.protocol import Learner, Problem
from headwater.models import scaler
from headwater.models.tasks import Tasks
from headwater.models.trees import forest, wood

_MOST_LEAVES = 16_000  # nodes are numbered in 16 bits
_TRIAL_SHARE, _FEWEST = 0.3, 2  # of a tree's memory; and of its leaves and trials


class Tree(Learner):
    """A Hoeffding tree, with a linear or logistic model in each leaf. It stops growing when its memory is full.

    ```yaml
    model: {type: tree, megabytes: 0.1}
    ```
    """

    class Settings(base.Settings):
        megabytes: float = Field(0.2, gt=0, le=100)
        """The memory of one model."""
        grace: int = Field(50, ge=5)
        """How many rows a leaf sees between two looks at its splits."""
        confidence: float = Field(0.01, gt=0, lt=1)
        """The chance that a split is on a feature other than the best."""
        tie: float = Field(0.1, ge=0.01, lt=1)
        """Features whose gains differ by less than this share are equally good."""
        rate: float = Field(0.03, ge=0, le=1)
        """How fast old leaves go on learning."""
        seed: int = Field(0, ge=0, lt=2**20)
        """Of its random choices."""

    def __init__(self, settings: Settings, problem: Problem, context: Context) -> None:
        self._plan(settings, problem, members=1, spares=0, tried=len(problem.features))

    def _plan(self, settings: Settings, problem: Problem, members: int, spares: int, tried: int) -> None:
        self.width, self.outputs, self.members = len(problem.features), problem.outputs, members
        self.rules = wood.Rules(
            problem.classes > 0, settings.grace, log(1 / settings.confidence) / 2, settings.tie, settings.rate
        )
        shared = {
            "forest": Fixed(forest.FOREST, start={"seed": settings.seed << 40}),
            "members": Fixed(forest.MEMBER, (members,)),
            "scaler": Fixed(float, (scaler.ROWS, self.width)),
            "pool": Fixed(np.float32, (wood.POOL, self.width)),
        }
        of_leaf = {
            "leaves": Fixed(wood.LEAF),
            "lines": Fixed(np.float32, (self.outputs, self.width + 1)),
        }
        of_trial = {
            "trials": Fixed(wood.TRIAL),
            "tried": Fixed(np.int16, (tried,)),
            "tallies": Fixed(np.float32, (tried, wood.RESIDUALS + self.outputs, wood.CUTS)),
        }
        trees = members + spares
        room = (settings.megabytes * 1e6 - _bytes(shared)) / trees - wood.TREE.itemsize
        trials = max(int(_TRIAL_SHARE * room / _bytes(of_trial)), _FEWEST)
        leaves = int((room - trials * _bytes(of_trial)) / (_bytes(of_leaf) + 2 * wood.NODE.itemsize))
        leaves = min(max(leaves, _FEWEST), _MOST_LEAVES)
        self.layout = shared | {"trees": Fixed(wood.TREE, (trees,)), "nodes": Fixed(wood.NODE, (trees, 2 * leaves))}
        for count, entries in ((leaves, of_leaf), (min(trials, leaves), of_trial)):
            self.layout |= {name: Fixed(entry.dtype, (trees, count, *entry.shape)) for name, entry in entries.items()}

    def run(self, state: State, tasks: Tasks, answers: Floats) -> None:
        memory = forest.Memory(
            state["forest"], state["members"], state["scaler"], wood.Wood(*(state[name] for name in wood.Wood._fields))
        )
        row = wood.Row(*(np.ones(size, np.float32) for size in (self.width, self.width + 1, *[self.outputs] * 2)))
        opinions = np.empty((self.members + 1, self.outputs), np.float32)
        forest.run(memory, tasks, self.rules, forest.Desk(row, np.empty(self.members, np.int64), opinions), answers)


class Forest(Tree):
    """An adaptive random forest. Each tree watches its errors with ADWIN, and is replaced when they rise.

    ```yaml
    model: {type: forest, trees: 5}
    ```
    """

    class Settings(Tree.Settings):
        trees: int = Field(10, ge=1, le=1000)
        """How many vote. Half as many more can grow in the background."""
        megabytes: float = Field(0.49, gt=0, le=100)
        """The memory of one model."""
        features: float = Field(0.6, gt=0, le=1)
        """The share of the features on which a leaf tries to split; three at least."""

    def __init__(self, settings: Settings, problem: Problem, context: Context) -> None:
        width = len(problem.features)
        tried = max(ceil(settings.features * width), min(width, 3))
        self._plan(settings, problem, settings.trees, ceil(settings.trees / 2), tried)


def _bytes(entries: dict[str, Fixed]) -> int:
    return sum(np.dtype(entry.dtype).itemsize * prod(entry.shape) for entry in entries.values())
