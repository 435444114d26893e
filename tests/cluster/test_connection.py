import ipaddress
import json
import os
import re
import shutil
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest

from ccr_ray.cluster import capacity, connect, require
from ccr_ray.core.errors import InputError
from tests.journeys.commands import titled
from tests.kubernetes.waiting import until
from tests.processes import descendants, output_of, psutil, running, survivors


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def test_a_running_ray_is_reused_and_left_up(ray_instance):
    import ray

    node = ray.get_runtime_context().get_node_id()
    with connect("127.0.0.1:1"):
        assert ray.get_runtime_context().get_node_id() == node
    assert ray.is_initialized()


def test_the_driver_and_the_workers_have_the_real_home(ray_instance):
    import ray

    assert "ccr-ray-home" not in os.environ["HOME"]
    assert ray.get(ray.remote(lambda: os.environ["HOME"]).remote()) == str(Path.home())


def test_the_embedded_instance_listens_on_loopback_only(ray_instance):
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    servers = [p for p in family if p.is_running() and p.name() in ("raylet", "gcs_server")]
    hosts = [c.laddr.ip for p in servers for c in p.net_connections() if c.status == "LISTEN"]
    assert len(hosts) >= 2
    assert all(map(is_loopback, hosts))


def test_more_than_one_machine_has_is_refused_at_once(ray_instance):
    has = capacity()
    assert (has.cpus, has.gpus) == (has.largest_node_cpus, has.largest_node_gpus)
    require(has.cpus, has.gpus, "a trial")
    with pytest.raises(InputError, match=f"A trial needs 1 CPUs and {has.gpus + 1:g} GPUs"):
        require(1, has.gpus + 1, "a trial")


def test_addresses_that_cannot_work_say_why():
    program = """
        import sys
        from ccr_ray.cluster import connect
        from ccr_ray.core.errors import InputError

        for address in sys.argv[1:]:
            try:
                with connect(address or None):
                    print("connected")
            except InputError as error:
                print(error)
    """
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        closed = f"127.0.0.1:{deaf.getsockname()[1]}"
        dashboard, client, refused, portless = output_of(
            program, "", f"ray://{closed}", closed, "head", RAY_ADDRESS=f"http://me:pw@{closed}"
        ).splitlines()
    assert dashboard.startswith(f"http://{closed} (from --address or RAY_ADDRESS) is a dashboard")
    assert "Ray Client address" in client
    assert refused.startswith(f"Cannot join the Ray cluster at {closed}")
    assert "not HOST:PORT" in portless


@pytest.mark.slow
def test_a_signal_unwinds_the_driver_and_ends_its_busy_workers():
    program = """
        import signal, time
        import ray
        from ccr_ray.cluster import connect

        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            with connect():
                ray.get(ray.remote(lambda: None).remote())
                busy = ray.remote(lambda: time.sleep(600)).remote()
                print("up")
                time.sleep(600)
        except KeyboardInterrupt:
            print("unwound", ray.is_initialized())
    """
    with running(program) as driver:
        assert driver.stdout.readline() == "up\n"
        started = descendants(driver)
        assert {"raylet", "gcs_server"} <= {process.name() for process in started}
        driver.terminate()
        assert survivors(started) == []
        assert driver.stdout.read() == "unwound False\n"


@pytest.mark.slow
def test_no_process_outlives_a_driver_that_is_killed_while_ray_starts():
    program = """
        import time
        import ray
        from ccr_ray.cluster import connect

        start = ray.init

        def never_returning(**options):
            start(**options)
            print("starting")
            time.sleep(600)

        ray.init = never_returning
        with connect():
            pass
    """
    with running(program) as driver:
        assert driver.stdout.readline() == "starting\n"
        until(lambda: len(titled(driver, "Agent")) == 2, "both agents")
        started = descendants(driver)
        driver.kill()
        assert survivors(started) == []


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """One start of Ray: under strace, with a long TMPDIR and a password on the command line."""
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    program = """
        import os, time
        os.environ.pop("RAY_TMPDIR", None)
        import ray
        from ccr_ray.cluster import connect

        with connect():
            ray.get(ray.remote(lambda: None).remote())
            print([job["Entrypoint"] for job in ray._private.state.jobs()])
            time.sleep(3)  # The head's question to the cloud comes after its start.
    """
    (folder := tmp_path_factory.mktemp("watched") / ("a scheduler's job " * 6)).mkdir()
    trace = folder.with_name("trace")
    strace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,sendto,bind", "-o", trace]
    arguments = ["--out", "s3://someone:hunter2@bucket/sweep"]
    jobs = output_of(program, *arguments, wrapper=strace, TMPDIR=str(folder))
    return SimpleNamespace(jobs=jobs, trace=trace.read_text(), tmpdir=folder)


@pytest.mark.slow
def test_the_embedded_instance_tries_no_address_but_loopback(watched):
    hosts = re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', watched.trace)
    assert hosts
    assert [host for host in hosts if not is_loopback(host)] == []
    assert "htons(53)" not in watched.trace


@pytest.mark.slow
def test_ray_is_not_told_a_password_on_the_command_line(watched):
    assert "--out s3://bucket/sweep" in watched.jobs
    assert "hunter2" not in watched.jobs


@pytest.mark.slow
def test_ray_starts_under_a_long_tmpdir_and_keeps_its_files_there(watched):
    assert list(watched.tmpdir.glob("ray/session_2*/logs/raylet.out"))
    assert watched.tmpdir not in [link.resolve() for link in Path("/tmp").glob("ccr-*")]


@pytest.mark.slow
def test_a_cluster_is_joined_measured_and_given_time_to_grow(tmp_path):
    program = """
        import json, os, time
        from concurrent.futures import ThreadPoolExecutor
        from ray.cluster_utils import Cluster
        from ccr_ray.cluster import capacity, connect, require

        def outcome(cpus, gpus):
            try:
                return require(cpus, gpus, "a trial")
            except Exception as error:
                return f"{type(error).__name__}: {error}"

        cluster = Cluster(True, head_node_args={"num_cpus": 1, "include_dashboard": False})
        with connect(cluster.address):
            os.environ["CCR_NODE_WAIT"] = "1"
            seen = {"never_comes": outcome(1, 1)}
            os.environ["CCR_NODE_WAIT"] = "120"
            os.environ["CCR_WORKER_GROUPS"] = '[{"cpus": 4, "gpus": 2, "max_nodes": 3}]'
            has = capacity()
            seen["most"] = [has.cpus, has.gpus, has.largest_node_cpus, has.largest_node_gpus]
            seen["too_large"] = outcome(1, 3)
            with ThreadPoolExecutor() as threads:
                waiting = threads.submit(outcome, 1, 2)
                time.sleep(1)
                seen["waited"] = not waiting.done()
                cluster.add_node(num_cpus=4, num_gpus=2, wait=False)
                seen["comes"] = waiting.result()
            seen["nodes"] = len(capacity().nodes)
        cluster.shutdown()
        print(json.dumps(seen))
    """
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    output = output_of(program, HOME=str(tmp_path), RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    seen = json.loads(output.splitlines()[-1])
    assert re.match("CCRError: A trial needs .* none joined .* within 1 s", seen["never_comes"])
    assert seen["most"] == [1 + 3 * 4, 3 * 2, 4, 2]
    assert re.match("InputError: .* the most on a node is 4 CPUs and 2 GPUs", seen["too_large"])
    assert (seen["waited"], seen["comes"], seen["nodes"]) == (True, None, 2)
