import msgspec
import pytest

from cloud_trainer import distill, simulate
from cloud_trainer.cross_validation import train_in_fold
from cloud_trainer.generator.train import train_generator
from cloud_trainer.memory.committee import train_memory_network
from cloud_trainer.pseudo_labels.members import new_members
from cloud_trainer.report.quality import memory_quality
from cloud_trainer.settings import with_overrides
from edge_runtime.schema import DEFAULT_SCHEMA
from tests.support.training import TINY
from tools.experiment import CHANGES, WITH_MEMORY, Experiment, Source, files_behind


def test_the_figures_are_those_of_distill_and_only_changed_stages_run_again(tmp_path):
    data = tmp_path / "simulated"
    data.mkdir()
    simulate(42).to_pandas().to_csv(data / "train.csv.gz")
    (data / "schema.toml").write_bytes(msgspec.toml.encode(DEFAULT_SCHEMA))

    def experiment(settings, jobs=1):
        """The table, and the stages that were run."""
        before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.pt")}
        table = Experiment(settings, 0, [Source.JITTER, Source.STUDENT], tmp_path).table(
            [data], jobs
        )
        written = [p for p in tmp_path.rglob("*.pt") if before.get(p) != p.stat().st_mtime_ns]
        return table, {path.parts[-3] for path in written}

    table, stages = experiment(TINY, jobs=2)
    memory = {"memory-networks", "memory"}
    assert (
        stages == {"directions", "generator", "windows", "members", "member", "recognizer"} | memory
    )
    assert list(table) == ["simulated", "mean"]
    again, stages = experiment(TINY)
    assert again.equals(table)
    assert not stages
    assert experiment(with_overrides(TINY, {"memory": {"width": 8}}))[1] == memory
    fewer_nodes = with_overrides(TINY, {"recognizer": {"nodes": 2}})
    assert experiment(fewer_nodes)[1] == {"member", "recognizer"} | memory

    reported = distill(data / "train.csv.gz", settings=TINY).manifest.quality
    quality = reported["recognizer"]
    expected = {name: member["balanced_accuracy"] for name, member in quality["committee"].items()}
    expected["committee by jitter"] = quality["committee_balanced_accuracy"]
    expected["recognizer by jitter"] = quality["scores"]["balanced_accuracy"]
    expected[WITH_MEMORY] = reported["memory"]["scores"]["balanced_accuracy"]
    expected[CHANGES] = reported["memory"]["changes"] / 100
    assert (table["mean"][list(expected)] / 100).to_dict() == pytest.approx(expected, abs=0.002)


def test_editing_the_network_touches_neither_the_generator_nor_the_other_members():
    generator, members, recognizer = (
        {path.name for path in files_behind(stage)}
        for stage in (train_generator, new_members, train_in_fold)
    )
    assert {"unet.py", "loop.py", "features.py"} < generator
    assert {"naive_bayes.py", "signals.py"} < members
    assert {"network.py", "layers.py", "thresholds.py"} < recognizer - generator - members
    assert "cloud_trainer/recognizer" not in str(files_behind(train_generator))


def test_editing_the_filter_does_not_touch_the_memorys_networks():
    networks, scores = (
        {path.name for path in files_behind(stage)}
        for stage in (train_memory_network, memory_quality)
    )
    assert {"averages.py", "sequences.py"} < networks
    assert "filter.py" in scores - networks
