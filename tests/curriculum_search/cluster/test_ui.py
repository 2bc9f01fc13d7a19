"""`ui --cluster`: the head's MLflow, forwarded through ssh to a laptop."""

import signal

import pytest

from tests.curriculum_search.cluster.hosts import end, network, read_until, set_up_checkout
from tests.support import wait_for

UI = "curriculum-search", "ui", "--cluster=cluster.yaml", "--port=5055"
EXPERIMENT = """
import urllib.request
address = "http://127.0.0.1:5055/api/2.0/mlflow/experiments/get?experiment_id=0"
print(urllib.request.urlopen(address).read().decode())
"""


@pytest.mark.cluster
def test_the_heads_mlflow_is_forwarded_until_ctrl_c(tmp_path):
    with network(tmp_path, {"laptop": 1, "head": 10}) as hosts:
        laptop, head = hosts.values()
        set_up_checkout(laptop, "/mnt/store", worker_ips=[])
        assert "Is the cluster up?" in laptop.run(*UI, status=2).stderr
        head.lend_packages()
        laptop.run("ray", "up", "--yes", "--disable-usage-stats", "cluster.yaml")

        def listening():
            lines = laptop.run("ss", "--no-header", "-ltn", "sport = 5055").stdout.splitlines()
            return [line.split()[3] for line in lines]

        ui = laptop.start(*UI)
        assert "Open http://127.0.0.1:5055/" in read_until(ui, "Open")
        assert '"name": "Default"' in laptop.run("python", "-c", EXPERIMENT).stdout
        assert listening() == ["127.0.0.1:5055"]
        assert "Choose another --port" in laptop.run(*UI, status=2).stderr

        assert "Traceback" not in end(ui, signal.SIGINT)
        wait_for(lambda: "cli.head ui" not in head.processes())
        assert not listening() and "mlflow server" in head.processes()
        assert "studies/none" in laptop.run(*UI, "studies/none", status=2).stderr
