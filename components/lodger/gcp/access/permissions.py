"""The types that have permissions of their own."""

from lodger.gcp.resources.blueprint import KINDS as KINDS
