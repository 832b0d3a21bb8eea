"""The SDK to the type checker, and a recorder of its calls at run time.

So blueprints are checked against the locked SDK, and still import no Pulumi.
"""

from typing import TYPE_CHECKING

from lodger.model.deferred import Recorder

if TYPE_CHECKING:
    import pulumi_azure_native as azure_native
else:
    azure_native = Recorder("pulumi_azure_native")

__all__ = ["azure_native"]
