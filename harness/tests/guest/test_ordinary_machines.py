"""The fast paths on the file systems and the queueing discipline that distributions use."""

import pytest

from flexlab import backends
from flexlab.backends.base import Spec
from flexlab.build import build_guest

pytestmark = pytest.mark.kernel

XFS = "truncate -s 320M /tmp/xfs; mkfs.xfs -qf /tmp/xfs; mount -o loop /tmp/xfs /var/tmp"
OVERLAY = """cd /var/tmp; rm -rf lower upper work; mkdir lower upper work
mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay /var/tmp; cd /"""
MOUNTS = {"xfs": XFS, "overlay": OVERLAY, "overlay-on-xfs": f"{XFS}; {OVERLAY}"}


@pytest.fixture(scope="module")
def ordinary(debug_kernel):
    if not debug_kernel:
        pytest.skip("only the debug kernel has XFS, overlayfs and fq_codel")
    guest = build_guest("debug", packages=["xfsprogs"])
    with backends.choose("auto", guest).boot(Spec()) as machine:
        yield machine
        machine.check_kernel_log()


def run_after(machine, preparation, suite, *tests):
    each = [f"FLEXSC_ENGINE=kernel CYCLES=20 test-{suite} {test}" for test in tests]
    machine.run("unshare", "--mount", "sh", "-ec", "\n".join([preparation, *each]), timeout=600)


@pytest.mark.parametrize("name", MOUNTS)
def test_the_owner_serves_cached_files(ordinary, name):
    tests = ["the_owner_runs_only_what_will_not_wait"]
    tests += ["open_stat_and_close_are_the_same_whatever_is_cached"]
    run_after(ordinary, MOUNTS[name], "calls", *tests)


@pytest.mark.long
@pytest.mark.parametrize("name", MOUNTS)
def test_files_have_the_same_bytes(ordinary, name):
    tests = ["reads_are_the_same_whatever_is_cached", "sendfile_is_the_same_whatever_is_cached"]
    run_after(ordinary, MOUNTS[name], "calls", *tests)


def test_the_plug_holds_packets_under_fq_codel(ordinary):
    tests = ["a_batch_reaches_each_queue_of_a_card_in_one_piece"]
    tests += ["each_packet_of_a_batch_leaves_by_its_own_device"]
    tests += ["corked_data_does_not_overtake_a_held_packet"]
    run_after(ordinary, "echo fq_codel >/proc/sys/net/core/default_qdisc", "kernel", *tests)
