"""All the contacts between one plugin and one release."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property

from vllm_compat._contacts import edits, fallbacks, kernels, named_classes, subclasses, uses
from vllm_compat._contacts.contact import Contact, Idiom, PatchContact
from vllm_compat._contacts.hierarchy import Hierarchy, hierarchy_of
from vllm_compat._contacts.survey import Survey
from vllm_compat._contacts.typed import collect as typed
from vllm_compat._contacts.typed import ops
from vllm_compat._declare.target import Target
from vllm_compat._upstream.release import Release
from vllm_compat._upstream.symbols import symbol

#: Given a survey, a release and the base that it is compared with, which may be the same one.
Collector = Callable[[Survey, Release, Release], Iterable[Contact]]
#: For a plugin's or a pack's own code. Each of the two commands adds the patches themselves.
COLLECTORS: tuple[Collector, ...] = (
    uses.collect,
    fallbacks.collect,
    named_classes.collect,
    edits.collect,
    kernels.collect,
    typed.collect,
    ops.collect,
    subclasses.collect,
)


class Scene:
    def __init__(
        self, survey: Survey, release: Release, base: Release, patches: Iterable[Contact]
    ) -> None:
        self.survey, self.release = survey, release
        self.contacts = list(patches)
        for collect in COLLECTORS:
            self.contacts += collect(survey, release, base)
        self._by_identity = {contact.identity: contact for contact in self.contacts}

    def twin(self, contact: Contact) -> Contact | None:
        """The same contact, as it stands here."""
        return self._by_identity.get(contact.identity)

    @cached_property
    def patches(self) -> dict[Target, list[PatchContact]]:
        """The patches that may run, by the attribute that they set."""
        found = defaultdict(list)
        for contact in self.contacts:
            if isinstance(contact, PatchContact) and contact.reach.may_run:
                found[self.attribute(contact.target)].append(contact)
        return dict(found)

    def attribute(self, target: Target) -> Target:
        """One name for a class's attribute, through whichever module the class is reached."""
        if len(target.path) < 2:
            return target
        for owner in symbol(self.release, target.owner).origins:
            return Target(owner.target.module, (*owner.target.path, target.name))
        return target

    def patches_in(self, name: str) -> bool:
        """Whether some class gets this attribute. It need not be the one that has lost it."""
        return any(len(each.path) > 1 and each.name == name for each in self.patches)

    @property
    def hierarchy(self) -> Hierarchy:
        return hierarchy_of(self.survey, self.release)

    def replaces(self, function: Target) -> bool:
        """Whether it never runs: it is patched out, or overridden in the subclass that is run."""
        if self.patches_out(function):
            return True
        subclasses = self.hierarchy.run_in_place_of(function.owner)
        return bool(subclasses) and not any(
            lineage.runs(function, self.patches_out) for lineage in subclasses
        )

    def patches_out(self, function: Target) -> bool:
        """Whether the plugin puts other code in this function's place, and never calls it."""
        for patch in self.patches.get(function, ()):
            is_lasting = patch.idiom is not Idiom.MOCK
            if is_lasting and patch.parts and not any(p.builds_on_original for p in patch.parts):
                return True
        return False
