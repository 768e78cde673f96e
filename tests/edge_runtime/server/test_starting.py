import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from edge_runtime.client import Client
from edge_runtime.errors import BundleError
from edge_runtime.server.model_manager import BundleFile
from edge_runtime.server.running import serving
from edge_runtime.server.settings import Settings


@pytest.fixture
def settings():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return Settings(listen=f"127.0.0.1:{probe.getsockname()[1]}", metrics=None)


def test_a_client_that_comes_while_the_model_loads_waits_for_it(settings):
    with Client(settings.listen, patience=0.01) as client, ThreadPoolExecutor(1) as pool:
        asked = []

        class SlowFile(BundleFile):
            def load(self):
                asked.append(pool.submit(client.describe))
                time.sleep(1)
                return super().load()

        with serving(SlowFile("demo", "onnxruntime"), settings):
            assert asked[0].result().backend == "onnxruntime"


def test_a_server_that_cannot_load_its_model_gives_its_port_back(settings, tmp_path):
    with pytest.raises(BundleError) as kept, serving(BundleFile(tmp_path / "none"), settings):
        pass
    with serving(BundleFile("demo", "onnxruntime"), settings) as server:
        assert server.address == settings.listen, kept
