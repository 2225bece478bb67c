"""A real server on loopback, in this process."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
from prometheus_client.parser import text_string_to_metric_families

import jctr
from jctr.serving.server.limits import Limits
from jctr.serving.server.running import Server

ROW = {"user": 3, "item": 4, "price": 2.5, "tags": [1, 2]}


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def client_of(url):
    return httpx.Client(base_url=url, trust_env=False, timeout=120)


@contextlib.contextmanager
def running(folder, *, wait=True, **limits):
    server = Server(folder, jctr.load, "127.0.0.1", 0, Limits(**limits))
    with ThreadPoolExecutor(1) as pool, client_of(server.url) as client:
        ended = pool.submit(server.run)
        try:
            until(lambda: not wait or ended.done() or client.get("/v2/health/ready").is_success)
            yield client
        finally:
            server.stop()
            ended.result()


def metric(client, name, **labels):
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())
