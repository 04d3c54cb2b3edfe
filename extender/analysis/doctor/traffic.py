"""A recording beside the config that led to it."""

from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import urlsplit

from extender.analysis.doctor.entries import Entry
from extender.analysis.doctor.findings import Finding, Place, Report
from extender.analysis.doctor.pairing import is_ours, proxied_index
from extender.analysis.doctor.symptoms import Symptoms
from extender.analysis.text import counted, some
from extender.calllog.reader import CallReader
from extender.wire.answer import EXTENDER_NAME

_CODE = "never-called"
_NO_SUCH_INDEX = "the proxy, at an index that it does not have"


def examine_traffic(
    top: Place, entries: Sequence[Entry], originals: Sequence[Entry] | None, reader: CallReader, last: int
) -> Report:
    census = reader.census()
    recorded = {name for name, _ in census}
    names = _recorded_names(entries, originals or (), recorded)
    by_name = {name: entry for entry in reversed(entries) if (name := names.get(entry.position))}
    symptoms = {name: Symptoms(name or _NO_SUCH_INDEX, by_name.get(name)) for name in sorted(recorded)}
    read = 0
    for call, payload in reader.stream(reader.id_range()[-last:]):
        if call.pod and call.extender in symptoms:
            symptoms[call.extender].observe(call, payload)
        read += 1
    report = Report(notes=[f"Read the latest {read:,} of {counted(sum(census.values()), 'call')} in {reader.path}."])
    report.findings += [finding for each in symptoms.values() for finding in each.findings(top)]
    filters = [entry for entry in entries if "filter" in entry.config.verbs]
    for entry in entries:
        if (name := names.get(entry.position)) is not None:
            # With a later filter, the choice that this one left may have been gone before scoring.
            had_choice = name in symptoms and symptoms[name].left_a_choice and filters[-1:] == [entry]
            report.findings += _never_called(entry, name, census, had_choice)
        elif entry.config.verbs and not recorded - {EXTENDER_NAME}:
            report.findings += _never_called(entry, f"extenders[{entry.position}]", census, False)
    if unmatched := sorted(recorded - {"", *by_name}):
        advice = "; give --original to match them" if originals is None else ""
        report.notes.append(f"Timeouts and missing calls are not checked for {some(unmatched)}{advice}.")
    return report


def _recorded_names(entries: Sequence[Entry], originals: Sequence[Entry], recorded: set[str]) -> dict[int, str]:
    """By position, the name that an entry's calls would have in the log, where that can be told."""
    names, original_names = {}, {each.position: each.config.name for each in originals}
    for entry in entries:
        if (index := proxied_index(entry)) is None:
            names[entry.position] = entry.config.name
        elif index in original_names:
            names[entry.position] = original_names[index]
    candidates = [each for each in entries if each.may_be_ours and each.config.name not in recorded]
    if candidates and EXTENDER_NAME in recorded:
        likeliest = max(candidates, key=lambda each: (is_ours(each, entries), _resembles_ours(each)))
        names[likeliest.position] = EXTENDER_NAME
    return names


def _resembles_ours(entry: Entry) -> tuple[bool, bool]:
    url = urlsplit(entry.config.url_prefix)
    return not url.path.strip("/"), url.hostname in ("localhost", "127.0.0.1", "::1")


def _never_called(
    entry: Entry, name: str, census: Mapping[tuple[str, str], int], had_choice: bool
) -> Iterator[Finding]:
    config = entry.config
    missing = [verb for verb in config.verbs if (name, verb) not in census]
    if missing and len(missing) == len(config.verbs):
        if config.managed_resources:
            why = f"It is asked only about pods that request {' or '.join(config.managed_resources)}."
            fix = "Make the pods request it, or remove managedResources."
        else:
            why = "An extender is asked only if some node passes kube-scheduler's own filters and earlier extenders."
            fix = "Check that kube-scheduler runs with this file as --config, and that the pods' schedulerName is its."
        if proxied_index(entry) is None:
            fix += " Another project's extender is recorded only after `rewrite-config`."
        # Preemption may just not have been needed.
        if missing != ["preempt"]:
            yield entry.place.warning(_CODE, f"The recording has no call to {name}. {why}", fix)
        return
    for verb in (verb for verb in missing if verb == "filter" or (verb == "prioritize" and had_choice)):
        cause = f"The recording has calls to {name}, and should have {verb} calls among them, but has none."
        yield entry.at(f"{verb}Verb").warning(_CODE, cause, "Restart kube-scheduler, which reads its config only once.")
