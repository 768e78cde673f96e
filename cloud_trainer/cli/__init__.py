"""The commands of `cloud-trainer`. Each imports torch only when it runs."""

from cloud_trainer.cli import data, scoring, signing, training
from edge_runtime.cli.running import new_app

app = new_app("cloud-trainer", "Turn labelled tracks into a bundle for edge-runtime.")

for command in (
    data.simulate,
    data.schema,
    training.distill,
    scoring.evaluate,
    training.suggest,
    scoring.compare,
    training.tune,
    signing.keygen,
    signing.sign,
):
    app.command()(command)
