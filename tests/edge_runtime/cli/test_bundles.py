import json

from edge_runtime.bundle import read_bundle, write_bundle
from edge_runtime.bundle.signing import generate_keys
from tests.support.command import edge_runtime
from tests.support.toy import toy_bundle


def test_inspect_shows_what_a_bundle_holds_as_plain_text(tmp_path):
    bundle = toy_bundle(
        labels=("[red]a[/]", "b\x1b[2J\n"), generator=False, quality={"test": {"accuracy": 0.975}}
    )
    write_bundle(bundle, tmp_path / "toy.iderdl")
    shown = " ".join(edge_runtime("inspect", tmp_path / "toy.iderdl").stdout.split())
    assert f"identity {bundle.identity}" in shown
    assert r"labels [red]a[/], b\x1b[2J\n columns" in shown
    assert "generator left out: the toy was made without one" in shown
    assert "memory none: each answer rests on one window" in shown


def test_inspect_opens_with_a_summary_and_fits_on_a_screen():
    lines = edge_runtime("inspect", "demo").stdout.splitlines()
    figure = read_bundle("demo").manifest.quality["memory"]["scores"]["balanced_accuracy"]
    assert f"{figure:.1%} balanced" in " ".join(lines[:8])
    assert "it saw no unlabelled tracks" in " ".join(lines[:8])
    assert len(lines) < 35


def test_inspect_says_what_a_track_remembers(tmp_path):
    write_bundle(toy_bundle(memory=True), tmp_path / "toy.iderdl")
    shown = " ".join(edge_runtime("inspect", tmp_path / "toy.iderdl").stdout.split())
    assert "memory a belief, and averages over 2, 8, 32 steps; 1,024 bytes a track" in shown


def test_inspect_gives_json_and_the_demo_warns_apart_from_it():
    done = edge_runtime("inspect", "demo", "--json")
    assert json.loads(done.stdout)["simulated"] is True
    assert done.stderr.startswith("warning: demo was trained on simulated tracks")


def test_an_error_is_one_line_and_a_trusted_key_may_come_from_the_environment(tmp_path):
    done = edge_runtime(
        "inspect", "demo", IDERDL_TRUSTED_KEY=str(generate_keys(tmp_path / "signing.key"))
    )
    assert (done.returncode, done.stdout) == (1, "")
    assert (
        done.stderr
        == "error: demo: not signed, and only a bundle signed by a trusted key may be loaded\n"
    )
