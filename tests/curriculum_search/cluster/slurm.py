"""A real Slurm on test hosts: a login node with the controller, and two nodes.

Each node has four GPUs, which are only entries in gres.conf.
"""

import os
import stat
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

from tests.curriculum_search.cluster.hosts import SHARED, network
from tests.support import wait_for

IPS = {"login": 1, "node1": 11, "node2": 12}
CONFIG = """
ClusterName=tests
SlurmctldHost=login
SlurmUser=root
AuthInfo=cred_expire=8
StateSaveLocation=/run/slurm-state
SlurmdSpoolDir=/run/slurm-spool
SlurmctldLogFile=/mnt/slurm.log
SlurmdLogFile=/mnt/slurm.log
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=2,batch_sched_delay=0,bf_interval=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ReturnToService=2
GresTypes=gpu
NodeName=node[1-2] CPUs={cores} Gres=gpu:nominal:4
PartitionName=requeued Nodes=ALL PriorityTier=1 PreemptMode=REQUEUE Default=YES
PartitionName=cancelled Nodes=ALL PriorityTier=1 PreemptMode=CANCEL
PartitionName=graceful Nodes=ALL PriorityTier=1 PreemptMode=CANCEL GraceTime=600
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""
MUNGE = f"""mkdir -p /run/munge && munged --force --key-file={SHARED}/munge.key \
--log-file=/run/munge/log --pid-file=/run/munge/pid --seed-file=/run/munge/seed"""


@contextmanager
def slurm(folder, cores=2):
    (shared := folder / "shared").mkdir()
    (shared / "slurm.conf").write_text(CONFIG.format(cores=cores))
    (shared / "gres.conf").write_text(f"Name=gpu Type=nominal File={SHARED}/gpu[0-3]\n")
    for number in range(4):
        os.mknod(shared / f"gpu{number}", stat.S_IFCHR, Path(os.devnull).stat().st_rdev)
    (shared / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (shared / "munge.key").write_bytes(os.urandom(64))
    with ExitStack() as stack:
        hosts = stack.enter_context(network(folder, IPS, shared))
        for host in hosts.values():
            host.enter.append(f"SLURM_CONF={SHARED}/slurm.conf")
            daemon = "slurmctld" if host.name == "login" else "slurmd"
            host.run("sh", "-c", f"{MUNGE} && {daemon} >/dev/null 2>&1")

        def are_idle():
            time.sleep(0.5)
            return hosts["login"].run("sinfo", "-hp", "urgent", "-o%D %t").stdout == "2 idle\n"

        wait_for(are_idle)
        yield SimpleNamespace(**hosts, shared=shared)
