"""Builds the model of a bundle of any format. Importing this module does not import torch."""

from claimwatch.models.artifacts.bundle_files import BundleFiles, is_claim_bundle
from claimwatch.models.rumours.interface import RumourModel


def load_model(files: BundleFiles, device: str | None = None) -> RumourModel:
    """Import torch and build the model in `files` on `device`, by default a GPU if there is one.

    Raises:
        ClaimwatchError: The bundle is invalid.
    """
    from claimwatch.models.rumours.claim_model import ClaimModel
    from claimwatch.models.rumours.thread_model import ThreadModel

    return ClaimModel(files, device) if is_claim_bundle(files) else ThreadModel(files, device)
