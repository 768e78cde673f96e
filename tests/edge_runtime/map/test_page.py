"""The map, in a real browser."""

import shutil
from contextlib import closing
from http.client import HTTPConnection

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from edge_runtime.bundle import write_bundle
from edge_runtime.errors import ServerError
from edge_runtime.server.settings import Settings
from tests.support.command import edge_runtime
from tests.support.flights import SCHEMA, as_basestation, flight
from tests.support.receiver import basestation, flights_model
from tests.support.serving import ANY_PORT, served
from tests.support.toy import toy_bundle

MARKUP = "</script><img src=x onerror=alert(1)>"
LABELS = ("<b>bold</b>", "survey", "$data")
PAINTED = """() => {
    const canvas = document.querySelector('#map canvas');
    const pixels = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data;
    let coloured = 0;
    for (let at = 0; at < pixels.length; at += 4)
        coloured += Math.abs(pixels[at] - pixels[at + 2]) > 80;
    return coloured;
}"""
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """It notes what was requested, and fails the test on any error of its scripts."""
    with closing(browser.new_page()) as page:
        page.requested = []
        errors = []
        page.on("request", lambda request: page.requested.append(request.url))
        page.on("pageerror", errors.append)
        page.on("dialog", errors.append)
        yield page
    assert errors == []


def mapped(folder, rows, *options):
    write_bundle(toy_bundle(SCHEMA, LABELS, memory=True), folder / "toy.iderdl")
    rows.assign(timestamp=1000 * rows["time"]).to_csv(folder / "tracks.csv")
    files = (folder / "toy.iderdl", folder / "tracks.csv")
    assert edge_runtime("recognize", *files, "--map", folder / "map.html", *options).returncode == 0
    return (folder / "map.html").as_uri()


def fleet(count, rows):
    one = flight(rows)
    all_rows = one.loc[np.tile(one.index, count)]
    number = np.arange(count).repeat(rows)
    ids = [MARKUP, *(f"F{at:04}" for at in range(1, count))]
    latitude = all_rows["latitude"] - number / 200
    altitude = all_rows["altitude"] + 200_000 * (number == 1)  # which is unfamiliar
    return all_rows.assign(flight=np.array(ids)[number], latitude=latitude, altitude=altitude)


def test_a_files_map_of_2000_tracks_can_be_filtered_and_asked_and_fetches_nothing(tmp_path, page):
    address = mapped(tmp_path, fleet(2000, 30))
    page.goto(address)
    expect(page.locator("#count")).to_have_text("2,000 tracks; 300 listed")
    page.wait_for_timeout(100)
    assert page.evaluate(PAINTED) > 1000
    expect(page.locator("#legend")).to_contain_text("<b>bold</b>")

    page.locator("#legend button", has_text="unfamiliar 1").click()
    expect(page.locator("#list button")).to_have_count(1)
    expect(page.locator("#list .unfamiliar")).to_be_visible()
    page.locator("#legend button", has_text="unfamiliar").click()
    page.fill("#search", "<IMG")
    page.locator("#list button").click()
    expect(page.locator("#detail h2")).to_have_text(MARKUP)
    expect(page.locator("#detail polyline")).to_have_count(len(LABELS))
    expect(page.locator("#detail")).to_contain_text("rests on")
    expect(page.locator("#detail td").nth(1)).to_have_text("23:55:15")
    assert page.requested == [address]


def test_a_click_on_a_track_across_the_date_line_chooses_it(tmp_path, page):
    rows = flight(30).assign(flight="A", latitude=60)
    page.goto(mapped(tmp_path, rows))
    page.locator("#map").click()  # in its middle, which the track passes only if it is drawn whole
    expect(page.locator("#detail h2")).to_have_text("A")


def test_without_positions_there_is_still_a_list_and_a_chart(tmp_path, page):
    page.goto(mapped(tmp_path, fleet(3, 30).drop(columns=["latitude", "longitude"])))
    expect(page.locator("#notices")).to_contain_text("no positions")
    expect(page.locator("#map")).to_be_hidden()
    expect(page.locator("#detail svg")).to_be_visible()


def test_tiles_come_from_the_server_that_was_named(tmp_path, page):
    with basestation() as (listener, feed):
        origin = feed.replace("sbs", "http")
        address = mapped(tmp_path, fleet(3, 30), "--tiles", origin + "/{z}/{x}/{y}.png")
        page.goto(address, wait_until="domcontentloaded")
        listener.accept()[0].close()
        expect(page.locator(".leaflet-control-attribution")).to_contain_text("tiles from 127.0.0.1")
    assert {url.startswith(origin) for url in page.requested[1:]} == {True}


def test_the_live_map_follows_a_feed_and_says_when_it_or_the_server_is_quiet(page):
    with basestation() as (listener, feed):
        with served(flights_model(), feeds=(feed,), web=ANY_PORT) as (server, _):
            origin = f"http://{server.web_address}/"
            with listener.accept()[0] as receiver:
                page.goto(origin)
                expect(page.locator("#count")).to_have_text("0 tracks")
                rows = pd.concat(flight(30, f"{at:06x}", at / 500) for at in range(2000))
                receiver.sendall(as_basestation(rows[rows.index < 6]))
                expect(page.locator("#count")).to_have_text("2,000 tracks; 300 listed")
                page.fill("#search", "0007cf")
                page.locator("#list button").click()
                expect(page.locator("#detail")).to_contain_text("rests on")
                receiver.sendall(as_basestation(rows[-24:]))
                expect(page.locator("#detail svg")).to_contain_text("23:57:25")
                assert page.evaluate(PAINTED) > 0
                listener.close()
            expect(page.locator("#notices")).to_contain_text(f"The feed {feed} is down")
        expect(page.locator("#notices")).to_contain_text("The server has been quiet")
    assert all(url.startswith(origin) for url in page.requested)


def test_the_live_map_is_read_only_and_refuses_foreign_names():
    with served(flights_model(), web=ANY_PORT) as (server, _):

        def status(path="/", method="GET", host=server.web_address):
            with closing(HTTPConnection(server.web_address)) as connection:
                connection.request(method, path, headers={"Host": host})
                return connection.getresponse().status

        assert {status(host=host) for host in ("localhost:1", "[::1]:80", "127.0.0.1")} == {200}
        foreign = (
            "example.test",
            "localhost.example.test:80",
            "example.test@127.0.0.1",
            "192.0.2.1",
        )
        assert {status("/tracks.json", host=host) for host in foreign} == {403}
        assert status(method="POST") == 405
        assert status("/track.json?of=feeds&id=none") == status("/map.js") == 404
    with pytest.raises(ServerError, match="not a loopback address"):
        Settings(web="0.0.0.0:8080")
