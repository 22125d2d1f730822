#!/bin/bash
# Usage, as root: slurm-up.sh DIR
#
# Installs SLURM if it is missing, and starts a two-node cluster for tests/cluster, with its state in DIR.
# The cluster lives in a network namespace of its own, with loopback only, so nothing else can reach it.
# `DIR/enter COMMAND` runs a command there. The tests use it when COVEY_SLURM=DIR; slurm-down.sh stops it.
set -euo pipefail
export PATH=$PATH:/usr/sbin:/sbin

if ! { command -v slurmctld && command -v slurmd && command -v munged && command -v ip; } >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends slurm-wlm munge iproute2
fi

state=$(realpath -m "${1:?usage: slurm-up.sh DIR}")
if [[ -e $state/enter ]]; then
    echo "$state holds a cluster already. Stop it with slurm-down.sh." >&2
    exit 1
fi
mkdir -p "$state"/{controller,n1,n2,munge}
chmod 755 "$state" "$state/munge"
trap 'tail -n 20 "$state"/*.log >&2 || true; bash "$(dirname "$0")/slurm-down.sh" "$state"' EXIT

namespace=covey-slurm-$$
ip netns add "$namespace"
echo "$namespace" > "$state/namespace"
ip -n "$namespace" link set lo up
# SLURM resolves no IPv4 address at all on a host whose only one is 127.0.0.1 (AI_ADDRCONFIG).
ip -n "$namespace" address add 127.0.0.2/8 dev lo

printf '#!/bin/bash\nSLURM_CONF=%q exec %q netns exec %q "$@"\n' \
    "$state/slurm.conf" "$(command -v ip)" "$namespace" > "$state/enter"
chmod +x "$state/enter"

host=$(hostname -s)
cat > "$state/slurm.conf" <<END
ClusterName=covey
SlurmctldHost=$host(127.0.0.1)
SlurmUser=root
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny

# A requeued job waits until its old credential expires, which by default takes two minutes.
AuthInfo=socket=$state/munge/socket,cred_expire=10

StateSaveLocation=$state/controller
SlurmctldPidFile=$state/slurmctld.pid
SlurmctldLogFile=$state/slurmctld.log
SlurmdSpoolDir=$state/%n
SlurmdPidFile=$state/%n.pid
SlurmdLogFile=$state/%n.log

# No cgroups, which containers seldom grant. Both nodes bind their tasks to the same two CPUs.
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName=DEFAULT CPUs=2 RealMemory=20000
NodeName=n1 NodeHostname=$host NodeAddr=127.0.0.1 Port=6821
NodeName=n2 NodeHostname=$host NodeAddr=127.0.0.1 Port=6822
PartitionName=test Nodes=ALL Default=YES State=UP

SchedulerParameters=sched_interval=1,batch_sched_delay=0
ReturnToService=2
KillOnBadExit=1

# Patience, for a machine that is busy with other tests.
KillWait=30
MessageTimeout=60
END
echo CgroupPlugin=cgroup/v1 > "$state/cgroup.conf"

munge=$state/munge
mungekey --create --force --keyfile="$munge/key"
"$state/enter" munged --key-file="$munge/key" --socket="$munge/socket" --seed-file="$munge/seed" \
    --pid-file="$state/munged.pid" --log-file="$state/munged.log" </dev/null
"$state/enter" slurmctld -c </dev/null
for node in n1 n2; do "$state/enter" slurmd -N "$node" </dev/null; done

for _ in {1..240}; do
    if [[ $("$state/enter" sinfo --noheader --format='%D %t' 2>/dev/null) == "2 idle" ]]; then
        trap - EXIT
        echo "SLURM is up. Set COVEY_SLURM=$state to test against it."
        exit 0
    fi
    sleep 0.5
done
echo "SLURM's nodes did not come up." >&2
exit 1
