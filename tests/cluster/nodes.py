"""Several homes with one master key, each on its own wire to one Redis."""

import base64
import os

from harness import Keyleash, billing, wait_until
from harness.redis import Redis, Wire


class Cluster:
    def __init__(self, folder, api):
        self.folder, self.api = folder, api
        self.master_key = base64.b64encode(os.urandom(32)).decode()
        self.policy = billing.policy(api)
        self.servers, self.nodes, self.wires = [], [], []
        self.redis = self.new_redis()

    def new_redis(self, *settings, **options):
        folder = self.folder / f"redis-{len(self.servers)}"
        self.servers.append(Redis(folder, *settings, **options))
        return self.servers[-1]

    def home(self, store=None, **env):
        """A node that does not serve yet. The first has the billing key in its embedded store."""
        env = {"KEYLEASH_MASTER_KEY": self.master_key, **env}
        node = Keyleash(self.folder / f"node-{len(self.nodes)}", env=env)
        if not self.nodes:
            node.secret("billing-key", billing.SECRET)
        self.nodes.append(node)
        self.wires.append(Wire(self.redis))
        node.server["store"] = f'"{store or self.wires[-1].url}"'
        node.write_policy(self.policy)
        return node

    def start(self, count, **options):
        nodes = [self.home(**options) for _ in range(count)]
        for node in nodes:
            node.serve()
        return nodes

    def wire(self, node):
        return self.wires[self.nodes.index(node)]

    def stale_replica(self):
        """A Redis that has everything so far, and will get nothing more."""
        replica = self.new_redis()
        replica.copy(self.redis)
        replica.cli("REPLICAOF", "NO", "ONE")
        return replica

    def fail_over(self, replica):
        self.redis.stop()
        self.redis = replica
        for wire in self.wires:
            wire.lead_to(replica)

    def close(self):
        for part in [*self.nodes, *self.wires]:
            part.close()
        for server in self.servers:
            server.stop()
        for node in self.nodes:
            print(node.folder.name, node.log, sep="\n")
            assert "panicked" not in node.log


def on(node, agent):
    """The same token, used at another node."""
    return node.agent(agent.minted)


def outcome(node, agent):
    reply = on(node, agent).direct("GET", "/s/billing/v1/invoices/in_1")
    return reply.headers.get("keyleash-code", "ok")


def settled_outcome(node, agent):
    """The first answer from a node that is current."""

    def answer():
        found = outcome(node, agent)
        return found != "store_unavailable" and found

    return wait_until(answer, "the node to be current")


def wait_for_recoveries(node, count=1):
    node.recorded(count, kind="recovery")
