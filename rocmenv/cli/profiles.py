"""rocmenv profiles"""

import argparse
from collections.abc import Iterator

from msgspec import Struct

from rocmenv.base.errors import UsageError
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.profile_schema import Profile
from rocmenv.catalog.profiles import find_profile
from rocmenv.cli.console import add_json_option, show, table


class ProfileSummary(Struct, frozen=True):
    name: str
    summary: str
    aliases: tuple[str, ...]
    variants: dict[str, str]  # name -> what it is for
    checks: tuple[str, ...]
    source: str
    files: tuple[str, ...]


class Listing(Struct, frozen=True):
    profiles: tuple[ProfileSummary, ...]
    errors: tuple[str, ...] = ()  # a mistake in one profile must not hide the others


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME | PROFILE.toml", help="show this one, or the mistake in it")
    add_json_option(parser)


def execute(args: argparse.Namespace) -> int:
    catalog = Catalog()
    listing = _one(catalog, args.name) if args.name else _all(catalog)
    show(listing, _details if args.name else _rows, as_json=args.json)
    return UsageError.exit_code if listing.errors else 0


def _one(catalog: Catalog, name: str) -> Listing:
    app = find_profile(catalog.profiles, name)
    if app is None:
        hint = f"There are: {', '.join(catalog.profiles)}. `rocmenv setup` also takes any PyPI name."
        raise UsageError("unknown-application", f"There is no profile named {name}.", hint)
    return Listing((_described(app),))


def _all(catalog: Catalog) -> Listing:
    profiles, errors = [], []
    for name in catalog.profiles:
        try:
            profiles.append(_described(catalog.profiles[name]))
        except UsageError as error:
            errors.append(error.summary)
    return Listing(tuple(profiles), tuple(errors))


def _described(app: Profile) -> ProfileSummary:
    variants = {variant.name: variant.why for variant in app.variants}
    checks = tuple(check.id for check in app.checks)
    return ProfileSummary(
        app.name, app.summary, app.aliases, variants, checks, " ".join(app.source.split()), app.read_from
    )


def _rows(listing: Listing) -> Iterator[str]:
    yield from table([(profile.name, profile.summary) for profile in listing.profiles])
    yield "\n`rocmenv setup NAME` installs one, and `rocmenv profiles NAME` shows its variants."
    yield from (f"error: {error}" for error in listing.errors)


def _details(listing: Listing) -> Iterator[str]:
    (profile,) = listing.profiles
    yield f"{profile.name}: {profile.summary}"
    rows = [
        ("also called", ", ".join(profile.aliases)),
        *((f"[{name}]", why) for name, why in profile.variants.items()),
        ("checks", ", ".join(profile.checks)),
        ("source", profile.source),
        *(("file", path) for path in profile.files),
    ]
    yield from table([row for row in rows if row[1]], indent="  ")
