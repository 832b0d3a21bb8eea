"""These names have moved to `yaml_reader`."""

from lodger.config.yaml_reader import is_secure, read_stack_source, read_stack_text

__all__ = ["is_secure", "read_stack_source", "read_stack_text"]
