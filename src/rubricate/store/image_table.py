"""A run's images, each stored once however many groups show it."""

from rubricate.core import Group, Image
from rubricate.core.images import at_hand
from rubricate.store.database import Database


def add_images(db: Database, group: Group) -> None:
    """Stores those of a group's images that the run does not have yet."""
    loaded = {image for rollout in group.rollouts for image in rollout.images if not image.fault}
    for image in loaded:
        if not db.value("SELECT 1 FROM images WHERE digest = ?", image.digest):
            db.insert("images", digest=image.digest, media_type=image.media_type, content=image.content)


def read_image(db: Database, digest: str) -> Image:
    """Returns the image with this digest, from memory if the process still holds it, or else from the store."""
    if image := at_hand(digest):
        return image
    [(content, media_type)] = db.rows("SELECT content, media_type FROM images WHERE digest = ?", digest)
    return Image.of(content, media_type)
