"""The built-in roles."""

from lodger.azure.access.rights import BUILT_IN as BUILT_IN
from lodger.azure.ids import role_id as role_id
