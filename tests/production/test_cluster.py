"""A Redis Cluster of three primaries and three replicas, with a password and TLS."""

import signal
import subprocess
import uuid
from contextlib import ExitStack

import pytest
import redis
import trustme

from loadtest.processes import HOST, free_port
from segb.storage.store import history_key
from tests.api.service import Campaign, service, verdict
from tests.rollout.fleet import command
from tests.servers import redis_process, wait_until

PASSWORD = "open sesame"
SOUND = ("model", None, True)


class Cluster(ExitStack):
    def start(self, folder):
        authority, self.authority = trustme.CA(), folder / "authority.pem"
        authority.cert_pem.write_to_path(self.authority)
        authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(pem := folder / "node.pem")
        self.processes = {}
        for port in [free_port() for _ in range(6)]:
            settings = {
                **{"tls-port": port, "tls-cert-file": pem, "tls-key-file": pem, "tls-auth-clients": "no"},
                **{"tls-ca-cert-file": self.authority, "tls-cluster": "yes", "tls-replication": "yes"},
                **{"cluster-enabled": "yes", "cluster-port": free_port(), "cluster-node-timeout": 2000},
                **{"cluster-require-full-coverage": "no", "repl-diskless-sync-delay": 0},
                **{"requirepass": PASSWORD, "masterauth": PASSWORD},
            }
            flags = [word for name, value in settings.items() for word in (f"--{name}", value)]
            self.processes[port] = self.enter_context(redis_process(*flags)).process
        nodes = [f"{HOST}:{port}" for port in self.processes]
        tool = ["redis-cli", "--tls", "--cacert", self.authority, "-a", PASSWORD, "--cluster", "create"]
        subprocess.run([*tool, *nodes, "--cluster-replicas", "1", "--cluster-yes"], check=True, timeout=90)
        self.nodes = {
            port: self.enter_context(redis.Redis.from_url(self.url(port), password=PASSWORD))
            for port in self.processes
        }
        wait_until(self.in_sync)
        return self

    def url(self, *ports):
        return f"rediss://{','.join(f'{HOST}:{port}' for port in ports)}?ssl_ca_certs={self.authority}"

    def in_sync(self):
        infos = [node.info("replication") for node in self.nodes.values()]
        offsets = {(info["master_replid"], info["master_repl_offset"]) for info in infos}
        linked = sum(info.get("master_link_status") == "up" for info in infos)
        healthy = all(node.cluster("info")["cluster_state"] == "ok" for node in self.nodes.values())
        return healthy and linked == len(offsets) == 3

    def primaries(self):
        return [port for port, node in self.nodes.items() if node.info("replication")["role"] == "master"]


@pytest.mark.parametrize("loss", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_cluster_rides_out_the_loss_of_a_primary(tmp_path, loss):
    with Cluster() as cluster:
        lost, *others = cluster.start(tmp_path).primaries()
        settings = {"redis_password": PASSWORD, "deadline_ms": 1500}
        with service(tmp_path, redis_url=cluster.url(lost), **settings) as client:
            command(client, "split", candidate="controller", share=0)
            campaigns = [Campaign(client, f"{{{uuid.uuid4().hex}}}") for _ in range(60)]

            def step(number, some=campaigns):
                requests = [campaign.request(number) for campaign in some]
                answers = client.post("/bid/batch", json={"requests": requests}).json()["responses"]
                return set(map(verdict, answers))

            assert step(0) == {SOUND}
            assert len(client.get("/rollout/outcomes").text.splitlines()) == len(campaigns)
            wait_until(cluster.in_sync)
            elsewhere = {key.decode() for port in others for key in cluster.nodes[port].scan_iter()}
            spared = [campaign for campaign in campaigns if history_key(**campaign.ids) in elsewhere]
            assert 0 < len(spared) < len(campaigns)

            cluster.processes[lost].send_signal(loss)
            try:
                assert step(1, spared) == {SOUND}
                assert step(1) == {SOUND, ("fallback", "history_unavailable", False)}
                wait_until(lambda: step(2) == {SOUND})
                assert all(campaign.history()[0]["step"] == 0 for campaign in campaigns)
                with service(tmp_path, redis_url=cluster.url(lost, *others), **settings) as restarted:
                    wait_until(lambda: verdict(campaigns[0].at(restarted).bid(3)) == SOUND)
                    assert restarted.get("/rollout").json()["split"]["share"] == 0
            finally:
                cluster.processes[lost].kill()

        distrusting = cluster.url(others[0]).partition("?")[0]
        with service(tmp_path, redis_url=distrusting, **settings) as client:
            assert Campaign(client).bid(0)["reason"] == "history_unavailable"
