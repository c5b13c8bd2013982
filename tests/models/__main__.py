"""Write a model file of each fixture in the current format. Run `python -m tests.models`.

Never rewrite the files of a released format, since later releases must load them unchanged.
"""

import json

from fasttree._serialization.container import FORMAT_VERSION
from fasttree.storage import save
from tests.models import MODEL_DIRECTORY, collect_predictions, fit_fixture_models, make_fixture_data

output_directory = MODEL_DIRECTORY / f"format-{FORMAT_VERSION}"
output_directory.mkdir(exist_ok=True)
X = make_fixture_data(12, seed=1)[0]
for name, model in fit_fixture_models().items():
    save(model, output_directory / f"{name}.fasttree")
    (output_directory / f"{name}.json").write_text(json.dumps(collect_predictions(model, X)) + "\n")
