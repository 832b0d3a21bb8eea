"""What the cloud sells, and how settings become a plan on it. NOTICE gives the source of each price."""

from pathlib import Path

from lodger.model.catalog import PriceTable, read_table


def price_table() -> PriceTable:
    return read_table(Path(__file__).with_name("prices.json"))
