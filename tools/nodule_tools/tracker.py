"""Following every nodule of one patient through their scans."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date

from custom_nets.errors import InputError
from custom_nets.finding.finder import NoLungError
from custom_nets.finding.lungs import lungs_of
from custom_nets.scan import Scan
from lungct.bundle import FinderRun
from lungct.results.finding import Finding, distinct
from lungct.results.identity import ScanIdentity, Source, digest
from lungct.results.merge import Run, clear_of, holds_work, merge, pair
from lungct.results.scan_result import ScanResult
from lungct.results.store import ResultStore, Stored
from lungct.scans.read import read_scan
from lungct.tracking.course import Course, Visit
from lungct.tracking.landmarks import Carry, anatomy_likeness
from lungct.tracking.mapping import Mapping
from lungct.tracking.matching import Matcher
from lungct.tracking.registration import register
from nodule_tools.segmenter import Data, Segmenter

#: Lungs whose vessels are less alike than this are two people's.
SAME_PERSON = 0.5
INSIST = "If they are one person's, pass --same-patient"


@dataclass(frozen=True)
class Appointment:
    """One scan to track. `request` gives its prompts, as `Segmenter.read` takes them.

    `searched` says that a cohort's run has just had the finder search it.
    """

    source: Source
    date: date
    request: Data | None = None
    searched: bool = False


@dataclass
class _Work:
    """A scan's findings while they are being made."""

    identity: ScanIdentity
    prior: ScanResult
    findings: list[Finding] = field(default_factory=list)
    search: FinderRun | None = None


@dataclass
class Tracker:
    """Goes forwards to carry the nodules and find new ones, and then backwards to look for those in the earlier scans.

    Nothing is saved before every pair of scans has proved to be one person's. At most two scans are in memory.
    """

    segmenter: Segmenter
    store: ResultStore
    min_score: float | None = None
    same_patient: bool = False
    start_over: bool = False

    def __call__(self, visits: Sequence[Appointment], patient: str = "", request: str = "") -> Course:
        """Saves each scan's result, and the `Course` beside them.

        `request` is a cohort's digest of this work. The scans then have their results already, from its list.
        """
        visits = sorted(visits, key=lambda visit: visit.date)
        read = functools.lru_cache(2)(lambda n: read_scan(visits[n].source.path, visits[n].source.series))
        works: list[_Work] = []
        mappings, notes, stored = [], [], list[Stored]()
        for n, visit in enumerate(visits):
            earlier = read(n - 1) if n else None
            work = self._begin(visit, read(n), works, bool(request))
            if earlier is not None:
                mappings.append(register(earlier, read(n)))
                notes += self._check_person((works[-1].identity, work.identity), earlier, read(n), mappings[-1])
                self._carry(works[-1], work, earlier, read(n), mappings[-1].forward)
            if not visit.searched and (n or not (visit.request or request)):
                self._add_found(work, read(n))
            works.append(self._named(work, works))
        for n in reversed(range(len(visits))):
            scan = read(n)
            if n:
                self._carry(works[n], works[n - 1], scan, read(n - 1), mappings[n - 1].backward)
            stored.insert(0, self._save(visits[n].source, scan, works[n]))
        days = [(visit.date - visits[0].date).days for visit in visits]
        places = tuple(Visit(one.folder.name, day) for one, day in zip(stored, days, strict=True))
        course = Course(places, tuple(mappings), patient, tuple(dict.fromkeys(notes)), request)
        course.save(self.store.out)
        return course

    def _begin(self, visit: Appointment, scan: Scan, earlier: Sequence[_Work], listed: bool) -> _Work:
        """What a person did to the scan before stays, and their prompts are answered."""
        if not lungs_of(scan).air.any():
            raise InputError(f"{visit.source.path}: {NoLungError()}")
        identity = ScanIdentity.of(scan, visit.source)
        if any(work.identity.content == identity.content and work.identity.place == identity.place for work in earlier):
            raise InputError(f"{visit.source.path} is given twice")
        prior = self.store.peek(visit.source, scan, self.start_over)
        own = [f.measured(scan) for f in prior.findings]
        kept = [f for f in own if holds_work(f) or (f.listed and listed) or (f.mask and not f.found)]
        if visit.request is not None:  # They replace the prompts of an earlier tracking, as they would in `segment`.
            kept = [finding for finding in kept if holds_work(finding) or not finding.track]
            data = self.segmenter.read({**visit.request, "image": scan.to_tensor(), "image_path": visit.source.path})
            kept = list(merge(kept, self.segmenter.outline(data), scan.grid, Run(), prior.deleted).findings)
        return _Work(identity, prior, kept, prior.search if visit.searched else None)

    def _check_person(
        self, identities: tuple[ScanIdentity, ScanIdentity], first: Scan, second: Scan, mapping: Mapping
    ) -> list[str]:
        tags = {identity.protocol.patient for identity in identities}
        reason = "the scans have different patient ids" if len(tags - {""}) > 1 else ""
        likeness = None if reason else anatomy_likeness(first, second, mapping.forward)
        if likeness is not None and likeness < SAME_PERSON:
            reason = "the vessels in the scans' lungs do not match"
        if reason and not self.same_patient:
            raise InputError(f"{reason}, so they seem to be of different people. {INSIST}")
        return [f"{reason.capitalize()}. They were tracked because --same-patient was given."] if reason else []

    def _carry(self, source: _Work, target: _Work, here: Scan, there: Scan, carry: Carry) -> None:
        """Give the target a finding for each of the source's nodules that it has none for."""
        known = {finding.track for finding in (*target.findings, *target.prior.deleted)}
        wanted = [f for f in source.findings if f.track not in known and f.track and (f.mask or f.absent)]
        answers = Matcher(here, there, carry, self.segmenter.answer)(wanted)
        twins = {j: i for i, j in pair(target.findings, answers, there.grid).items()}
        unwanted = pair(target.prior.deleted, answers, there.grid).values()
        for j, (origin, answer) in enumerate(zip(wanted, answers, strict=True)):
            twin = target.findings[twins[j]] if j in twins and answer.mask else None
            if j in unwanted:
                continue
            if twin and twin.mask and not any(f.track == twin.track and f.mask for f in source.findings if f.track):
                # The target has it already, under no track or one that the source has lost.
                if twin.track:
                    source.findings = [f for f in source.findings if f.track != twin.track]
                    again = replace(origin, id=twin.id, track=twin.track)
                    source.findings = [again if f is origin else f for f in source.findings]
                else:
                    name = origin.id if twin.id.isdigit() else twin.id
                    target.findings[twins[j]] = replace(twin, id=name, track=origin.track)
                continue
            answer = clear_of(answer, target.findings)
            # What a person rejected in one scan does not come back as a new nodule in the next.
            decision = origin.decision if origin.decision == "rejected" and answer.mask else ""
            answer = replace(answer, decision=decision, measurements=answer.measurements if answer.mask else None)
            target.findings.append(answer)

    def _add_found(self, work: _Work, scan: Scan) -> None:
        found, work.search = self.segmenter.search(scan, self.min_score)
        twins = pair(work.findings, found, scan.grid)
        twins = {i: j for i, j in twins.items() if work.findings[i].mask or holds_work(work.findings[i])}
        for i, j in twins.items():
            if (own := work.findings[i].prompt) and (its := found[j].prompt) and work.findings[i].found:
                work.findings[i] = replace(work.findings[i], prompt=replace(own, score=its.score))
        taken = {*twins.values(), *pair(work.prior.deleted, found, scan.grid).values()}
        new = (clear_of(finding, work.findings) for j, finding in enumerate(found) if j not in taken)
        work.findings += [replace(finding, id="") for finding in new if finding.mask]

    def _named(self, work: _Work, earlier: Sequence[_Work]) -> _Work:
        """Each outline gets a track and an id: those that it had in an earlier run, or ones that no other has."""
        everywhere = [f for one in (*earlier, work) for f in one.findings]
        olds = {
            j: work.prior.findings[i] for i, j in pair(work.prior.findings, work.findings, work.identity.grid).items()
        }
        tracks, names = {f.track for f in everywhere}, {f.id for f in everywhere if f.track}
        reserved = names | {f.id for f in (*everywhere, *olds.values())}
        numbers = (name for n in itertools.count(1) if (name := str(n)) not in reserved)
        for j, finding in enumerate(work.findings):
            if finding.mask and not finding.track:
                old = olds.get(j, finding)
                name = next((name for name in (finding.id, old.id) if name and name not in names), None) or next(
                    numbers
                )
                track = old.track if old.track not in tracks else digest(work.identity.content, finding.point_lps)[:12]
                work.findings[j] = replace(finding, id=name, track=track or digest(work.identity.content, name)[:12])
                names.add(name)
                tracks.add(work.findings[j].track)
        return work

    def _save(self, source: Source, scan: Scan, work: _Work) -> Stored:
        def revise(prior: ScanResult) -> tuple[ScanResult, bool]:
            if prior.files != work.prior.files:
                raise InputError(f"the result of {source.path} was changed during the tracking: run it again")
            findings = distinct(sorted(work.findings, key=lambda f: (not holds_work(f), not f.track)))
            lost = merge(prior.findings, findings, scan.grid).superseded
            return replace(prior, findings=findings, search=work.search), lost

        return self.store.update(source, scan, revise, self.start_over)
