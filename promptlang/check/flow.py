"""Which sections may run or be read, and the rules about those that do so never or by accident."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from promptlang.check.endings import seems_to_end, surely_ends
from promptlang.check.findings import Finding
from promptlang.check.headings import READS, Purpose, Reference, References
from promptlang.document import Section
from promptlang.document.text import shown


class Flow:
    """An estimate from above: a heading that only a run could tell stands for every visible section."""

    def __init__(self, references: References) -> None:
        self.references = references
        self.survey = references.survey
        self.running: set[Section] = set()
        self.purposes: defaultdict[Section, set[Purpose]] = defaultdict(set)
        self._pending = [self.survey.prompt.head]
        self._opened: set[tuple[Section, Purpose]] = set()
        everything = list(references.made_by)
        wanted = {(found.heading, found.purpose): found for found in references.anywhere}
        for (heading, purpose), found in wanted.items():
            self._want(everything if heading is None else references.namesakes(found), purpose)
        while self._pending:
            section = self._pending.pop()
            if section not in self.running:
                self.running.add(section)
                self._visit(section)

    def is_data(self, section: Section) -> bool:
        return not READS.isdisjoint(self.purposes[section])

    def findings(self) -> Iterator[Finding]:
        for section in self.references.made_by:
            if section.parent in self.running and section not in self.running and not self.is_data(section):
                advice = "name it in a call, jump, task or read, or remove it"
                message = f"nothing runs or reads `{shown(section.heading)}`"
                yield Finding("unreached-section", "warning", section.line, 1, message, advice)
        yield from self._walked_workers()

    def _want(self, sections: Iterable[Section], purpose: Purpose) -> None:
        for section in sections:
            self.purposes[section].add(purpose)
            if purpose not in READS:
                self._pending.append(section)

    def _visit(self, section: Section) -> None:
        resumes = False
        for reference in self.references.made_by[section]:
            target = self.references.target(reference, section)
            if target:
                self._want([target], reference.purpose)
            elif not self.references.namesakes(reference):
                # A misspelt heading is one mistake: the section that it meant is not blamed as well.
                self._open(reference, section)
            # When a walk of its children runs out, the walk goes on after the section that jumped down.
            resumes |= reference.purpose == "jump" and (target is None or target.parent is section)
        following = _following(section)
        ends = any(map(surely_ends, self.survey.blocks(section)))
        if following and (not ends or (resumes and section.parent is not None)):
            self._pending.append(following)

    def _open(self, reference: Reference, caller: Section) -> None:
        viewpoint = self.references.viewpoint(reference, caller)
        for family in (viewpoint, viewpoint.parent):
            if family and (family, reference.purpose) not in self._opened:
                self._opened.add((family, reference.purpose))
                self._want(family.children, reference.purpose)

    def _walked_workers(self) -> Iterator[Finding]:
        """Follow the main walk, this time only where the code plainly leads."""
        references = self.references
        workers: dict[Section | None, Reference] = {}
        for caller, made in references.made_by.items():
            for reference in made:
                if reference.purpose in ("call", "task", "item"):
                    workers.setdefault(references.target(reference, caller), reference)
        pending, walked = [self.survey.prompt.head], set()
        while pending:
            section = pending.pop()
            if section in walked:
                continue
            walked.add(section)
            jumps = [found for found in references.made_by[section] if found.purpose == "jump"]
            pending += filter(None, (references.target(found, section) for found in jumps))
            following = _following(section)
            if following is None or self._seems_to_end(section):
                continue
            pending.append(following)
            if start := workers.get(following):
                file, line = self.survey.prompt.locate(start.chunk.place(start.use.node)[0])
                place = f"{line} of {shown(file)}" if file else line
                message = (
                    f"`{shown(following.heading)}` is started by {start.use.name} on line "
                    f"{place}, and the walk also falls into it"
                )
                advice = f"end `{shown(section.heading)}` with a return or a jump, or make the worker a child"
                yield Finding("walked-worker", "warning", following.line, 1, message, advice)

    def _seems_to_end(self, section: Section) -> bool:
        survey = self.survey
        for chunk in survey.blocks(section):
            may_jump = "jump" in survey.reach(chunk).names or "jump" in survey.ambient.names
            calls = (use.call for use in chunk.uses if may_jump and use.path[0] in survey.library_globals)
            if seems_to_end(chunk, set(filter(None, calls))):
                return True
        return False


def _following(section: Section) -> Section | None:
    return section.next if section.parent else next(iter(section.children), None)
