"""From the paths that a user names to the scans to segment."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, MutableMapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from crfi_monai.discovery.file_search import FileSearch, FoundFile
from crfi_monai.discovery.image_files import create_file_source, plan_image_files
from crfi_monai.discovery.sources import FileAddress, Location, Plan, Source
from crfi_monai.errors import InputError
from crfi_monai.io.archive import extract_archive
from crfi_monai.io.contrasts import read_t2_volume
from crfi_monai.io.names import escape_undecodable, get_image_extension
from crfi_monai.io.volume import Volume

__all__ = ["Plan", "Source", "discover_inputs", "open_source", "read_one_scan"]


@contextmanager
def discover_inputs(
    inputs: Sequence[Path],
    series_number: int | None = None,
    ignored: Collection[Path] = (),
    *,
    label_map_cache: MutableMapping[str, bool] | None = None,
    adc: bool = False,
) -> Iterator[Plan]:
    """Yield the plan for `inputs`. Archives stay extracted until the block ends.

    Args:
        inputs: files, directories and archives.
        series_number: the DICOM series to take from each study, instead of its axial T2.
        ignored: resolved paths to leave out of directories, such as earlier results.
        label_map_cache: records which files that are named like labels are label maps. These are the only files
            that discovery decodes, so with the mapping of an earlier run it decodes none.
        adc: whether to fill `Source.adc`.
    """
    plan = Plan()
    with ExitStack() as cleanup:
        search = FileSearch(plan, cleanup, frozenset(ignored))
        for path in inputs:
            search.add_input(path, is_only_input=len(inputs) == 1)
        search.skip_extracted_copies()
        plan.files = {file.path.resolve() for file in search.images.values()}
        plan_image_files(
            list(search.images.values()), plan, {} if label_map_cache is None else label_map_cache, adc=adc
        )
        if search.dicom_files:
            from crfi_monai.discovery.dicom_series import plan_dicom_files

            plan_dicom_files(list(search.dicom_files.values()), plan, series_number, adc=adc)
        elif series_number is not None:
            raise InputError("--series selects a DICOM series, and the inputs hold no DICOM. Leave it out.")
        name_counts = Counter(source.name.casefold() for source in plan.sources)
        plan.sources = [
            source if name_counts[source.name.casefold()] == 1 else replace(source, name=source.alternative_names[-1])
            for source in plan.sources
        ]
        yield plan


@contextmanager
def open_source(location: Location) -> Iterator[Source]:
    """Yield the source at `location` again. Raise `InputError` if its files are gone."""
    with ExitStack() as cleanup:
        paths = _extract_files(location.files, cleanup)
        files = [FoundFile(paths[address], address, Path(*address)) for address in location.files]
        if missing := [file.display_path for file in files if not file.path.is_file()]:
            raise InputError(escape_undecodable(f"{missing[0]}: no such file. It was moved or deleted."))
        if location.series_key:
            from crfi_monai.discovery.dicom_series import reopen_series

            yield reopen_series(files, location)
        else:
            yield create_file_source(files[0], location.volume_index)


def _extract_files(addresses: Sequence[FileAddress], cleanup: ExitStack) -> dict[FileAddress, Path]:
    """Return a path for each address, extracting only the necessary members of each archive, outermost first."""
    paths = {address[:1]: Path(address[0]) for address in addresses}
    for depth in range(1, max(map(len, addresses))):
        members_by_archive = defaultdict(set)
        for address in addresses:
            if len(address) > depth:
                members_by_archive[address[:depth]].add(address[depth])
        for archive, members in members_by_archive.items():
            try:
                directory = cleanup.enter_context(extract_archive(paths[archive], members=members))
            except InputError as error:
                raise InputError(escape_undecodable(f"{Path(*archive)}: {error}")) from error
            paths |= {(*archive, member): directory / member for member in members}
    return paths


def read_one_scan(path: Path, series_number: int | None = None) -> Volume:
    """Read the only axial T2 of a file, directory or archive, or its DICOM series `series_number`."""
    if get_image_extension(path) and series_number is None:
        return read_t2_volume(path)
    with discover_inputs([path], series_number) as plan:
        if len(plan.sources) == 1:
            return plan.sources[0].read()
        if plan.failed:
            raise InputError(plan.failed[0].description)
        names = ", ".join(source.name for source in plan.sources[:5])
        raise InputError(
            f"{path}: holds {len(plan.sources)} axial T2 scans ({names}). Name one file, or pass series_number."
        )
