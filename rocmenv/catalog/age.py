"""How old the shipped catalog is."""

from datetime import date

from rocmenv.base.text import read_toml
from rocmenv.catalog.load import SHIPPED


def age_warning(today: date) -> str:
    """What to say of a catalog that is too old to know the newest cards and stacks. Empty while it is not."""
    about = read_toml(SHIPPED / "about.toml")
    days = (today - about["updated"]).days
    if days <= about["old_after_days"]:
        return ""
    summary = f"This rocmenv's catalog is {days // 30} months old, so it may lack newer cards, stacks and known faults."
    return f"{summary} `rocmenv self update` fetches a newer one."
