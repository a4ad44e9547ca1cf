"""The journal of runs: a SQLite log of their inputs, effects, answers and events."""

from promptlang.journal.database import Journal, RunRecord
from promptlang.journal.following import Follower, tree_of
from promptlang.journal.pruning import Pruned, prune
from promptlang.journal.records import JournalError
from promptlang.journal.tree import Node, Tree

__all__ = ["Follower", "Journal", "JournalError", "Node", "Pruned", "RunRecord", "Tree", "prune", "tree_of"]
