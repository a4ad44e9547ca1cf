"""Hosts runs and dispatch sessions for a server, each in a process that can be killed."""

from promptlang.supervisor.folder import Folder, Listed
from promptlang.supervisor.hosted import HostedRun
from promptlang.supervisor.shapes import Busy, Limits, OpenQuestion, Report, WorkerLost
from promptlang.supervisor.supervisor import Supervisor

__all__ = [
    "Busy",
    "Folder",
    "HostedRun",
    "Limits",
    "Listed",
    "OpenQuestion",
    "Report",
    "Supervisor",
    "WorkerLost",
]
