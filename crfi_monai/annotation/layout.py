"""The app directory, which holds the served model and the `main.py` that MONAI Label loads."""

import shutil
from pathlib import Path

from crfi_monai.annotation import MODEL_NAME
from crfi_monai.bundles import find_bundle, load_models
from crfi_monai.bundles.config import compute_digest
from crfi_monai.errors import InputError
from crfi_monai.io.atomic import write_text

# MONAI Label looks for a direct subclass of MONAILabelApp in the app's main.py.
_MAIN_SOURCE = """from monailabel.interfaces.app import MONAILabelApp

from crfi_monai.annotation.app import ProstateApp


class App(ProstateApp, MONAILabelApp):
    pass
"""


def is_dicomweb_url(studies: str) -> bool:
    return studies.startswith(("http://", "https://"))


def get_default_app_directory(studies: str) -> Path:
    if is_dicomweb_url(studies):
        return Path.home() / ".crfi-monai" / compute_digest(studies.rstrip("/"))
    return Path(studies, ".crfi-app")


def get_served_model_directory(app_directory: Path) -> Path:
    return app_directory / "model" / MODEL_NAME


def install_app(app_directory: Path, model: str | None) -> None:
    """Copy a model into the app directory, unless it holds one already, and check that the served model loads.

    Args:
        app_directory: the directory to create or reuse.
        model: a run or atlas directory. None selects the served model if there is one, else the shipped model.
    """
    served_directory, origin_path = get_served_model_directory(app_directory), app_directory / "started_from.txt"
    if not served_directory.exists():
        initial_model = load_models([model], "cpu")
        if initial_model.contrasts:
            raise InputError(
                f"{model}: also needs {', '.join(initial_model.contrasts)}, and `crfi serve` has only the T2. "
                "Name a model that was trained without --contrasts."
            )
        write_text(origin_path, initial_model.identity)
        partial_directory = served_directory.with_name(".partial")
        shutil.rmtree(partial_directory, ignore_errors=True)
        ignored = shutil.ignore_patterns(".*", "logs", "runs", "previous")
        shutil.copytree(find_bundle(model), partial_directory, ignore=ignored, copy_function=shutil.copyfile)
        partial_directory.rename(served_directory)
    served_identity = load_models([served_directory], "cpu").identity
    if model is not None and load_models([model], "cpu").identity not in (served_identity, origin_path.read_text()):
        raise InputError(f"{app_directory}: serves another model than {model}. Omit --model, or name a new --app-dir.")
    write_text(app_directory / "main.py", _MAIN_SOURCE)
