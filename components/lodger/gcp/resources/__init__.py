"""The SDK to the type checker, and a recorder of its calls at run time.

So blueprints are checked against the locked SDK, and still import no Pulumi.
"""

from typing import TYPE_CHECKING

from lodger.model.deferred import Recorder

if TYPE_CHECKING:
    import pulumi_gcp as gcp
else:
    gcp = Recorder("pulumi_gcp")

__all__ = ["gcp"]
