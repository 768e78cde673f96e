import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from itertools import count

import numpy as np
import pyarrow as pa
import pytest
from rich.console import Console

from edge_runtime.answers import Answers
from edge_runtime.bundle import write_bundle
from edge_runtime.cli.board import Board
from edge_runtime.client import Client, Updates
from edge_runtime.client.replay import replay_table
from edge_runtime.model import Model
from edge_runtime.offline import recognize_table
from edge_runtime.results import results_table
from edge_runtime.schema import DEFAULT_SCHEMA
from edge_runtime.server.running import serving
from edge_runtime.server.settings import Settings
from edge_runtime.tables.reading import read_tracks
from edge_runtime.tables.writing import write_table
from tests.support.command import edge_runtime
from tests.support.serving import ANY_PORT, VALUES, Link, hooked, metric, served, toy_model, until
from tests.support.toy import toy_bundle

MARKUP = "[bold]007\x1b[2J"


def messy_tracks(rows, tracks):
    """Out of order and irregular, with repeated times, gaps, and missing and impossible values."""
    random = np.random.default_rng(0)
    values = VALUES[:rows].astype(float)
    values[random.random(values.shape) < 0.01] = np.nan
    values[random.random(rows) < 0.02, 1] = -1
    ids = np.array([None, MARKUP, "x" * 300, *map(str, range(tracks - 3))], object)
    columns = {
        "track_id": random.choice(ids, rows),
        "time": random.integers(0, 6 * rows // tracks, rows),
    }
    for name, column in zip(DEFAULT_SCHEMA.features, values.T, strict=True):
        columns[name] = pa.array(column, from_pandas=True)
    return pa.table(columns)


@pytest.fixture(scope="module")
def table():
    return read_tracks(messy_tracks(10_000, 200), toy_model().manifest.schema)


@pytest.fixture(params=[False, True], ids=["window", "memory"])
def model(request):
    return toy_model(request.param)


def replayed(*arguments):
    return Answers.concatenate([answers for _, answers in replay_table(*arguments)])


def assert_as_recognized(model, table, answers):
    manifest, expected = model.manifest, recognize_table(model, table)
    assert len(set(expected.status)) >= 4
    assert results_table(table, answers, manifest) == results_table(table, expected, manifest)
    np.testing.assert_equal(answers.columns(), expected.columns())


@pytest.mark.parametrize("options", [["--speed", 0], ["--speed", 500, "--ahead", 2, "--reasons"]])
def test_replay_writes_the_same_file_as_recognize(model, tmp_path, options):
    bundle, tracks, streamed, recognized = (
        tmp_path / name for name in ("m.iderdl", "t.parquet", "a.csv", "b.csv")
    )
    write_bundle(model.bundle, bundle)
    write_table(messy_tracks(600, 12), tracks)
    with served(model) as (server, _):
        shown = edge_runtime(
            "replay", tracks, "--server", server.address, "--out", streamed, *options, COLUMNS="600"
        )
        assert metric(server, "live_tracks") == 0
    assert "600 of 600 rows, 11 tracks" in shown.stdout, shown.stderr
    edge_runtime(
        "recognize", bundle, tracks, "--out", recognized, "--backend", "onnxruntime", *options[2:]
    )
    assert streamed.read_text() == recognized.read_text()


def test_however_updates_are_split_and_interleaved_between_clients(model, table):
    order = np.argsort(table.times, kind="stable")
    names = np.array([*(name[:100] for name in table.ids), ""], object)

    def run(address, seed):
        cuts = np.sort(np.random.default_rng(seed).integers(0, len(order), 4**seed * 5))
        parts = np.split(order, cuts)
        messages = (
            Updates(names[table.track[rows]].tolist(), table.times[rows], table.values[rows])
            for rows in parts
        )
        with Client(address) as client, client.stream() as stream:
            results = [each.answers for each in stream.pipeline(messages)]
        return Answers.concatenate(results)[order.argsort()]

    with served(model) as (server, _), ThreadPoolExecutor(4) as pool:
        for answers in pool.map(run, [server.address] * 4, range(4)):
            assert_as_recognized(model, table, answers)


def test_across_a_reconnect_that_loses_replies(model, table):
    # Not before a message is in: the link would also lose the flow control that lets it in.
    to_deafen = []

    def deafen(_):
        while to_deafen:
            to_deafen.pop().losing_replies = True

    with (
        served(Model(model.bundle, hooked(deafen))) as (server, _),
        Link(server.address) as link,
        Client(link.address) as client,
    ):
        with client.stream() as stream, ThreadPoolExecutor(1) as pool:
            to_deafen.append(link)
            replaying = pool.submit(replayed, stream, client.describe(), table)
            until(lambda: link.losing_replies)
            link.cut()
            assert_as_recognized(model, table, replaying.result())
        assert metric(server, "resent_messages_total") > 0
        assert metric(server, "updates_total") == len(table)


@pytest.mark.parametrize("speed", [0, 1e9])
@pytest.mark.parametrize("restarts_after", [{1}, {8, 9, 40}])
def test_across_restarts_of_the_server(model, table, caplog, speed, restarts_after):
    # Of about 48 messages 32 may be in flight, so only an early restart is sure to be noticed.
    messages = count(1)
    with ExitStack() as running:
        settings = Settings(listen=ANY_PORT, max_tracks=420)
        address = running.enter_context(serving(model, settings)).address

        def restart(*_):
            if next(messages) in restarts_after:
                running.close()
                running.enter_context(serving(model, replace(settings, listen=address)))

        with Client(address) as client, client.stream() as stream:
            assert_as_recognized(
                model, table, replayed(stream, client.describe(), table, speed, restart)
            )
    assert "the server has restarted" in caplog.text


def test_a_table_may_have_more_tracks_than_the_server_holds(model, table):
    with served(model, max_tracks=40) as (_, client), client.stream() as stream:
        assert_as_recognized(model, table, replayed(stream, client.describe(), table))


def test_a_large_table_comes_back_in_parts_while_it_is_still_being_sent():
    numbers = np.arange(60_000)
    columns = dict(zip(DEFAULT_SCHEMA.features, VALUES[numbers % len(VALUES)].T, strict=True))
    tracks = pa.table({"track_id": numbers % 50, "time": (numbers // 50 ^ 1) * 5, **columns})
    table, manifest = read_tracks(tracks, toy_model().manifest.schema), toy_model().manifest
    with served() as (server, client), client.stream() as stream:
        parts = replay_table(stream, client.describe(), table)
        first = next(parts)
        assert metric(server, "updates_total") < len(table)
        whole = pa.concat_tables(results_table(*part, manifest) for part in (first, *parts))
    assert whole == results_table(table, recognize_table(toy_model(), table), manifest)


def test_the_board_shows_an_id_as_text(table):
    board, screen = Board(table, DEFAULT_SCHEMA, 300, ahead=1, reasons=True), io.StringIO()
    with served() as (_, client), client.stream(ahead=1, reasons=3) as stream:
        replayed(stream, client.describe(), table, 0, board.update)
    Console(file=screen, width=600).print(board)
    assert "[bold]007\\x1b[2J" in screen.getvalue()
    assert "% reconnaissance" in screen.getvalue()


def test_a_missing_look_ahead_is_explained(tmp_path):
    with served(Model(toy_bundle(look_ahead=False), "onnxruntime")) as (server, _):
        refused = edge_runtime(
            "replay", tmp_path / "unread.csv", "--server", server.address, "--ahead", 1
        )
    assert refused.returncode == 1
    assert "the toy was made without one" in refused.stderr
