"""A client that sends the requests of Slicer's MONAI Label plugin."""

import json
import sys
import uuid
from contextlib import contextmanager

import requests

from crfi_monai.annotation import AUTOMATIC_MODEL_NAME, MODEL_NAME
from crfi_monai.io import read_volume, write_volume
from tests.support.server import find_free_port, run_server, wait_until


@contextmanager
def start_crfi_serve(studies, temporary_directory, *options):
    client = Client(find_free_port(), temporary_directory)
    command = [sys.executable, "-m", "crfi_monai", "serve", "--studies", studies, "--port", client.port, *options]
    with run_server(command, f"{client.url}/info/", client.log_path):
        yield client


class Client:
    def __init__(self, port, temporary_directory):
        self.port, self.url, self.directory = port, f"http://127.0.0.1:{port}", temporary_directory
        self.log_path = temporary_directory / "server.log"

    def request(self, method, path, **options):
        return requests.request(method, self.url + path, timeout=300, **options)

    def request_inference(self, image_id, clicks=None, extension=".nii.gz", output="image", **options):
        model = AUTOMATIC_MODEL_NAME if clicks is None else MODEL_NAME
        form = {"params": json.dumps({"result_extension": extension, **(clicks or {})})}
        return self.request(
            "POST", f"/infer/{model}", params={"image": image_id, "output": output}, data=form, **options
        )

    def get_mask(self, image_id, clicks=None, extension=".nii.gz"):
        return self._read_response(self.request_inference(image_id, clicks, extension), extension)

    def download_image(self, image_id):
        return self._read_response(self.request("GET", "/datastore/image", params={"image": image_id}))

    def download_label(self, image_id, tag):
        return self._read_response(self.request("GET", "/datastore/label", params={"label": image_id, "tag": tag}))

    def get_next_sample(self, strategy="least_confident"):
        return self.request("POST", f"/activelearning/{strategy}", json={}).json()

    def upload_image(self, image_id, scan):
        write_volume(scan, path := self.directory / "upload.nii.gz")
        files = {"file": (path.name, path.read_bytes())}
        return self.request("PUT", "/datastore/", params={"image": image_id}, files=files)

    def submit_label(self, image_id, mask, segment_names, extension=".nii.gz", fields=None):
        write_volume(mask, path := self.directory / f"label{extension}", fields)
        return self.upload_label(image_id, path.name, path.read_bytes(), segment_names)

    def upload_label(self, image_id, file_name, content, segment_names):
        # Slicer's `idx` also counts the background segment, which it omits.
        label_info = [{"name": name, "idx": index} for index, name in enumerate(segment_names, 2)]
        form, files = {"params": json.dumps({"label_info": label_info})}, {"label": (file_name, content)}
        return self.request("PUT", "/datastore/label", params={"image": image_id}, data=form, files=files)

    def request_training(self, run_sync=True, **options):
        """Send the options of Slicer's panel, whose default for a list is the first item."""
        config = self.request("GET", "/info/").json()["trainers"][MODEL_NAME]["config"]
        config = {key: value[0] if isinstance(value, list) else value for key, value in config.items()}
        return self.request("POST", f"/train/{MODEL_NAME}", params={"run_sync": run_sync}, json=config | options)

    def wait_for_first_epoch(self):
        def has_finished_an_epoch():
            assert self.request("GET", "/train/").json()["status"] != "ERROR", self.log_path.read_text()
            return self.get_training_stats().get("epoch", 0) > 0

        wait_until(has_finished_an_epoch, 300)

    def get_training_stats(self):
        return self.request("GET", "/info/").json()["train_stats"][MODEL_NAME]

    def _read_response(self, response, extension=".nii.gz"):
        assert response.ok, response.text + self.log_path.read_text()[-3000:]
        path = self.directory / f"{uuid.uuid4().hex}{extension}"
        path.write_bytes(response.content)
        return read_volume(path)
