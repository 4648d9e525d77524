"""Active learning: the next sample is the unlabelled scan with the lowest confidence."""

import logging
import time
from pathlib import Path
from typing import Any

from monailabel.interfaces.tasks.strategy import Strategy
from monailabel.utils.others.generic import name_to_device

from crfi_monai.annotation.served_model import ServedModel
from crfi_monai.errors import InputError
from crfi_monai.pipelines.segmenter import Segmenter

logger = logging.getLogger(__name__)

_SCORING_TIMEOUT_SECONDS = 15
_RESERVATION_SECONDS = 600


class LeastConfident(Strategy):
    """Keeps each scan's confidence in the datastore, and scores missing ones for a bounded time per request."""

    def __init__(self, model: ServedModel) -> None:
        super().__init__("The unlabelled scan with the lowest confidence")
        self.model = model

    def __call__(self, request: dict[str, Any], datastore: Any) -> dict[str, Any] | None:
        segmenter = self.model.get_segmenter(name_to_device(None))
        deadline = time.monotonic() + _SCORING_TIMEOUT_SECONDS
        infos = {image_id: datastore.get_image_info(image_id) for image_id in sorted(datastore.get_unlabeled_images())}
        outdated_ids = [image_id for image_id in infos if infos[image_id].get("scored_by") != segmenter.model.identity]
        for image_id in sorted(outdated_ids, key=lambda image_id: "scored_by" in infos[image_id]):
            if time.monotonic() > deadline and any(info.get("confidence") is not None for info in infos.values()):
                break
            try:
                score = _score_scan(segmenter, datastore.get_scan_path(image_id))
            except InputError as error:
                logger.warning("Not offered: %s", error)
                continue
            datastore.update_image_info(image_id, score)
            infos[image_id] = infos[image_id] | score

        def get_priority(image_id: str) -> tuple[float, float]:
            # A recently offered scan comes last, because another annotator has it open or has skipped it.
            offered_at = infos[image_id].get("strategy", {}).get(request.get("strategy"), {}).get("ts", 0)
            return offered_at if time.time() - offered_at < _RESERVATION_SECONDS else 0, infos[image_id]["confidence"]

        candidate_ids = [image_id for image_id, info in infos.items() if info.get("confidence") is not None]
        return {"id": min(candidate_ids, key=get_priority)} if candidate_ids else None


def _score_scan(segmenter: Segmenter, path: Path) -> dict[str, Any]:
    """Return the entries of the scan's info. `confidence` is None if the model refuses the scan."""
    try:
        result = segmenter(path)
        confidence, flags = result.confidence, [flag.message for flag in result.flags]
    except InputError as error:
        logger.warning("Not offered: %s", error)
        confidence, flags = None, []
    return {"confidence": confidence, "flags": flags, "scored_by": segmenter.model.identity}
