"""What a stop costs, on real ranks."""

import subprocess
import sys

import pytest
from support import command

RANKS = 6
SCRIPT = """
import sys
from mpi4py import MPI
from covey.errors import CoveyError, Stopped
from covey.parallel.communicator import Communicator

world, sent = Communicator(MPI.COMM_WORLD), []
usual = world.post.send
world.post.send = lambda rank, subject: (sent.extend({rank} - {world.rank}), usual(rank, subject))
try:
    with world.together():
        if sys.argv[1] == "signal":
            world.stop.reason = "SIGUSR1"
        elif world.rank == 3:
            raise CoveyError("broken")
        world.post.wait(lambda: world.halted)
except (Stopped, CoveyError) as fault:
    heard = world.collect((str(fault), len(sent), world.post.sent))
if heard:
    print(*{reason for reason, _, _ in heard}, sum(n for _, n, _ in heard), all(sent for *_, sent in heard))
"""


@pytest.mark.parametrize(
    ("cause", "reason", "most"), [("signal", "SIGUSR1", 2 * (RANKS - 1)), ("error", "broken", RANKS)]
)
def test_all_ranks_hear_of_a_stop_in_at_most_two_messages_each(cause, reason, most):
    words = [*command(ranks=RANKS)[:3], sys.executable, "-c", SCRIPT, cause]
    done = subprocess.run(words, input="", capture_output=True, text=True, timeout=120, check=True)
    heard, messages, delivered = done.stdout.split()
    assert (heard, delivered) == (reason, "True") and RANKS - 1 <= int(messages) <= most
