"""Runs the real binary against stand-in services on loopback."""

from .certs import Authority
from .clients import Agent, clean_env, refusal
from .exchange import Exchange, Request, echo
from .keyleash import Keyleash
from .standin import StandIn
from .waiting import PATIENCE, background, wait_until

__all__ = [
    "PATIENCE",
    "Agent",
    "Authority",
    "Exchange",
    "Keyleash",
    "Request",
    "StandIn",
    "background",
    "clean_env",
    "echo",
    "refusal",
    "wait_until",
]
