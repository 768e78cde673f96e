from .data.simulator import simulate as simulate
from .experiments.evaluate import evaluate as evaluate
from .pipeline import distill as distill
from .settings import Settings as Settings
from .settings import load_settings as load_settings
from .suggestions import suggest as suggest
