"""Tasks, delegation and approvals for agents that work behind a Keyleash gateway."""

from . import errors
from .aio import AsyncAgent, AsyncTask
from .errors import *  # noqa: F403
from .identity import GitHubActions, Identity, Jwt, PrivateKey, Secret
from .task import Agent, Task

__all__ = [
    "Agent",
    "AsyncAgent",
    "AsyncTask",
    "GitHubActions",
    "Identity",
    "Jwt",
    "PrivateKey",
    "Secret",
    "Task",
]
__all__ += errors.__all__
