"""The console behind a load balancer: any node can take any step."""

from cluster.nodes import Cluster
from console.visitors import Caller
from harness import background

NAME = "console.test"


def test_a_link_works_once_among_nodes_and_its_sign_in_on_all(tmp_path, stand_in):
    cluster = Cluster(tmp_path, stand_in("billing.test"))
    try:
        nodes = [cluster.home() for _ in range(2)]
        callers = []
        for node in nodes:
            node.server["console_url"] = f'"http://{NAME}"'
            node.serve(cluster.policy)
            callers.append(Caller(node))
            callers[-1].headers.update({"host": NAME, "origin": f"http://{NAME}"})

        for _ in range(5):
            form = {"token": nodes[0].json("console")["url"].partition("#")[2]}
            tries = [
                background(lambda c=c, form=form: c.post("/sign-in/link", data=form))
                for c in callers
            ]
            won, lost = sorted((one.result() for one in tries), key=lambda reply: reply.status_code)
            assert (won.status_code, lost.status_code) == (200, 401)
            cookie = {"cookie": won.headers["set-cookie"].partition(";")[0]}
            assert [c.get("/account", headers=cookie).status_code for c in callers] == [200, 200]
    finally:
        cluster.close()
