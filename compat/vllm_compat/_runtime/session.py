"""This process's one registry: starting it, checkpoints, and what it reports."""

from __future__ import annotations

import os
import threading
from collections import Counter
from typing import Any

from vllm_compat import _settings
from vllm_compat._declare.versions import VLLM
from vllm_compat._errors import CompatError, PatchError
from vllm_compat._runtime import engine_hooks, log, publish
from vllm_compat._runtime.digest import NONE, Digests
from vllm_compat._runtime.entry import PatchRecord, PatchStatus
from vllm_compat._runtime.import_hook import Watcher
from vllm_compat._runtime.registry import Registry
from vllm_compat._select.environment import Environment
from vllm_compat._select.installation import from_metadata
from vllm_compat._select.packs import Pack, StillImporting, load_pack, pack_names, without_repeats
from vllm_compat._select.selection import select

_SELECTING = (
    _settings.DISABLE,
    _settings.ENABLE,
    _settings.PACKS,
    _settings.DIFFS,
    _settings.VLLM_VERSION,
)


def _configuration() -> tuple[str, ...]:
    return tuple(os.environ.get(name, "") for name in _SELECTING)


class Session:
    """The patches that were selected under one configuration."""

    def __init__(self) -> None:
        self.configuration: tuple[str, ...] | None = _configuration()
        self.subject = Environment()
        #: What kept patches from being selected at all, by the name it is reported under.
        self.broken: dict[str, CompatError] = {}
        self.entries: list[PatchRecord] = []
        self.digests = Digests()
        hooks: list[PatchRecord] = []
        self.vllm: str | None = None
        try:
            self.vllm = self.subject.found(VLLM).version
            selections = select(self._load_packs(), self.subject, lazily=True)
            self.entries = [PatchRecord(selection) for selection in selections]
            hooks = engine_hooks.entries(self.subject, self.entries)
        except CompatError as error:
            self.broken["settings"] = error
        if _settings.kill_switch():
            self.broken.clear()
        self.registry = Registry([*self.entries, *hooks], self.subject, _watcher)
        self._logged = False

    def _load_packs(self) -> list[Pack]:
        packs: list[Pack] = []
        for name in pack_names():
            try:
                packs = without_repeats([*packs, load_pack(name)])
            except StillImporting as error:
                _pack_watcher.await_running(error.module)
            except CompatError as error:
                self.broken[f"pack:{name}"] = error
        return packs

    def catch_up(self, *, raises: bool, all_gates: bool) -> None:
        self.registry.reporter.raises = raises
        for error in self.broken.values():
            if raises:
                raise PatchError(str(error)) from error.__cause__
            if not self._logged:
                log.warn(str(error))
        self._logged = True
        self.registry.catch_up(all_gates=all_gates)

    def status(self) -> list[PatchStatus]:
        broken = [PatchStatus(name, "failed", str(error)) for name, error in self.broken.items()]
        self.registry.reporter.notice_losses(self.entries)
        return broken + [entry.status() for entry in self.entries]

    def variables(self) -> list[str]:
        """The environment variables that the runtime and the patches read."""
        theirs = (name for entry in self.entries for name in entry.selection.patch.variables)
        return [*_settings.VARIABLES, *theirs]

    def digest(self) -> str:
        return self.digests.of_all(entry.selection for entry in self.entries if entry.is_wanted)

    def salt(self) -> str | None:
        """What joins vLLM's compile-cache key. None with no patch, so stock caches stay usable."""
        for entry in self.entries:
            self.registry.open_gate(entry)
        digest = self.digests.of_all(entry.selection for entry in self.entries if not entry.ended)
        return None if digest == NONE else digest

    def collective(self) -> dict[str, str]:
        """The patches that every rank has to share, with their digests."""
        return {
            entry.selection.patch.id: self.digests.of_patch(entry.selection)
            for entry in self.entries
            if entry.selection.patch.collective and self.registry.open_gate(entry)
        }

    def snapshot(self) -> dict[str, Any]:
        """Plain data about this process. It runs no gate and no patch, so any thread may ask."""
        return {
            **publish.identity().as_dict(),
            "vllm": self.vllm,
            "digest": self.digest(),
            # Until each gate has been asked, the digest may still change.
            "settled": not any(entry.awaits_gate for entry in self.entries),
            "patches": [record.as_dict() for record in self.status()],
        }

    def summary(self) -> str:
        counts = Counter(record.state for record in self.status())
        is_known = self.vllm is None or not self.subject.is_untracked()
        release = f"{self.vllm or 'of unknown version'}{'' if is_known else ' (untracked)'}"
        return (
            f"vllm-compat {from_metadata('vllm-compat').version} in {publish.identity().role} "
            f"(pid {os.getpid()}) on vLLM {release}: "
            f"{', '.join(f'{n} {state}' for state, n in sorted(counts.items())) or 'no patches'}; "
            f"digest {self.digest()}"
        )


_current: Session | None = None
_lock = threading.Lock()
_selecting = threading.local()


def _on_import(module: str) -> None:
    if session := _current:  # Read once: another thread may revert.
        session.registry.on_import(module)


def _on_pack_import(name: str) -> None:
    if session := _current:
        session.configuration = None
        start(raises=session.registry.reporter.raises)


_watcher = Watcher(_on_import)
_pack_watcher = Watcher(_on_pack_import)


def current() -> Session | None:
    return _current


def start(*, raises: bool, all_gates: bool = False) -> Session | None:
    """Select and apply, or catch up. Selects anew if the settings have changed, as under Ray."""
    global _current
    if getattr(_selecting, "now", False):  # A pack's import has led back here.
        return None
    _settings.adopt_those_of_the_driver()
    session = _current
    if session is None or session.configuration != _configuration():
        _selecting.now = True
        try:
            fresh = Session()
        finally:
            _selecting.now = False
        with _lock:
            won = _current is session
            if won:
                _current = fresh
        if won and session is not None:
            raises = raises or session.registry.reporter.raises
            session.registry.revert(keep_edits=fresh.registry.editor is not None)
        session = _current or fresh
    raises = (raises or session.registry.reporter.raises) and not _settings.warn_only()
    session.catch_up(raises=raises, all_gates=all_gates)
    return session


class _Carried:
    """Travels to spawned children, where unpickling it applies the patches before their work."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, ()


def _arrive() -> _Carried:
    start(raises=True)
    return _Carried()


def _inherited_by_children() -> dict[str, Any]:
    from multiprocessing.process import current_process

    return getattr(current_process(), "_config", {})


def _snapshot() -> dict[str, Any] | None:
    session = _current
    return session.snapshot() if session else None


def _catch_up() -> None:
    if session := _current:
        session.catch_up(raises=session.registry.reporter.raises, all_gates=False)


def _go_live(*, all_gates: bool) -> Session | None:
    try:
        return start(raises=True, all_gates=all_gates)
    finally:
        if _current is not None:
            _inherited_by_children()["vllm_compat"] = _Carried()
            publish.keep_current(_snapshot)


def plugins_loading() -> None:
    """The checkpoint at which vLLM loads general plugins. Every gate can be decided by now."""
    identity = publish.identity()
    identity.learn_from_stack()
    session = _go_live(all_gates=True)
    if session and not identity.announced:
        identity.announced = True
        log.announce(session.summary())


def apply() -> list[PatchStatus]:
    """Apply every selected patch: now if its module is imported, otherwise when it is.

    Calling it again changes nothing, unless the VCOMPAT_ settings have changed. Raises `PatchError`
    if a patch should apply and cannot.
    """
    if _current is None and not _settings.vllm_loads_us():
        log.warn(
            f"VLLM_PLUGINS leaves out {_settings.PLUGIN}, so processes that are started elsewhere, "
            "such as Ray workers, will run unpatched. Add it, with no space after the comma."
        )
    session = _go_live(all_gates=False)
    return session.status() if session else []


def revert() -> None:
    """Restore everything that is still ours, from-imports included, and stop watching imports."""
    global _current
    with _lock:
        session, _current = _current, None
        _watcher.disarm()  # Under the lock, or it could undo the arming of the next session.
    if session is not None:
        session.registry.revert()
        _inherited_by_children().pop("vllm_compat", None)
        publish.withdraw()


def status() -> list[PatchStatus]:
    """Each patch's state in this process. Before `apply`, what it would select."""
    if session := _current:
        return session.status()
    idle = Session()
    selected = (entry.selection for entry in idle.entries)
    return idle.status()[: len(idle.broken)] + [
        PatchStatus(selection.patch.id, selection.state, selection.reason) for selection in selected
    ]


def _before_fork() -> None:
    if session := _current:
        _forking.held = session.registry.stacks.lock
        _forking.held.acquire()  # No child starts in the middle of a commit.


def _after_fork_in_parent() -> None:
    if held := vars(_forking).pop("held", None):
        held.release()


def _after_fork_in_child() -> None:
    global _lock
    _lock = threading.Lock()
    _after_fork_in_parent()
    if _current is not None:
        _current.registry.after_fork()


engine_hooks.callbacks.session = current
engine_hooks.callbacks.plugins_loading = plugins_loading
engine_hooks.callbacks.catch_up = _catch_up
_forking = threading.local()
os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
)
