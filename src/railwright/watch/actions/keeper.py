"""Puts a version in force on this host, and remembers the last good one. All of it may block."""

import logging
import secrets
import shutil
from pathlib import Path
from typing import Literal

from pydantic import Field

from railwright.cluster.congestion import Dcqcn
from railwright.cluster.fields import Record
from railwright.files.text import write_text
from railwright.watch.actions import nics
from railwright.watch.actions.versions import Applied, Files, Version, Wanted
from railwright.watch.agent.duty import AgentOptions

KEPT_FILE = "settings.json"
_log = logging.getLogger("railwright.watch")


class _Kept(Record):
    version: Literal[1] = 1
    good: Version = Version()
    originals: dict[str, dict[str, int]] = Field(default_factory=dict)
    """By device, what each knob held before it was first changed."""


class Keeper:
    def __init__(self, options: AgentOptions) -> None:
        self._options, self._kept = options, _Kept()
        self._offered: dict[str, Version] = {}
        self._running: str | None = None
        self._errors: dict[str, str] = {}
        self._files: Files | None = None
        if options.state and (path := options.state / KEPT_FILE).exists():
            try:
                self._kept = _Kept.model_validate_json(path.read_bytes())
            except (OSError, ValueError):
                _log.warning("%s cannot be read, so the last good settings are not known.", path)

    def follow(self, wanted: Wanted | None) -> Applied:
        """Without a word from the controller, the last good version holds."""
        known = {self._kept.good.id: self._kept.good, "": Version()} | self._offered
        known |= {each.id: each for each in wanted.versions} if wanted else {}
        ids = (wanted.good, wanted.unconfirmed) if wanted else ()
        self._offered = {each: known[each] for each in ids if each is not None and each in known}
        good = known.get(wanted.good, self._kept.good) if wanted else self._kept.good
        target = known.get(wanted.unconfirmed, good) if wanted and wanted.unconfirmed else good
        self._errors = {each: error for each, error in self._errors.items() if each in (good.id, target.id)}
        # One that failed is not tried again and again, unless there is nothing else.
        if target.id in self._errors or not self._run(target, good):
            self._run(good, good)
        sysfs = self._options.sysfs
        failed = next((each.id for each in (target, good) if each.id in self._errors), None)
        return Applied(
            running=self._running,
            has=tuple(sorted({self._kept.good.id, *self._offered})),
            failed=failed,
            error="" if failed is None else self._errors[failed],
            nics=len(nics.knob_folders(sysfs)),
            knobs=nics.present_knobs(sysfs, list(Dcqcn.model_fields)),
        )

    def _run(self, version: Version, good: Version) -> bool:
        try:
            if good.id != self._kept.good.id:
                self._keep(_Kept(good=good, originals=self._kept.originals))
            if version.id != self._running:
                was, self._running = self._running, None
                self._set_knobs(version.knobs)
                self._lay_down(version.files)
                self._running = version.id
                if version.id or was:
                    _log.info("Settings in force: %r", version.id or "the host's own")
        except (OSError, ValueError) as error:
            if self._errors.get(version.id) != (text := ascii(str(error))[1:-1][:300]):
                _log.warning("Version %r was not applied: %s", version.id, text)
            self._errors[version.id] = text
            return False
        self._errors.pop(version.id, None)
        return True

    def _state(self) -> Path:
        if self._options.state is None:
            raise ValueError("its agent runs without --state, and so could not undo it after a restart")
        return self._options.state

    def _keep(self, kept: _Kept) -> None:
        if self._options.state:
            write_text(self._options.state / KEPT_FILE, kept.model_dump_json(), replace=True)
        self._kept = kept

    def _set_knobs(self, knobs: dict[str, int]) -> None:
        sysfs, originals = self._options.sysfs, self._kept.originals
        if not knobs and not originals:
            return
        if not (folders := nics.knob_folders(sysfs)):
            if nics.has_mlx5(sysfs):
                raise ValueError("its NICs show no cc_params. That needs debugfs, root and RoCE")
            return
        if not self._options.may_apply:
            raise ValueError("its agent runs without --apply")
        self._state()
        paths = {
            (device, name): nics.knob_path(sysfs, device, folder, name)
            for device, folder in folders.items()
            for name in Dcqcn.model_fields
            if name in knobs or name in originals.get(device, ())
        }
        found = {device: dict(own) for device, own in originals.items()}
        for (device, name), path in paths.items():
            if name not in found.setdefault(device, {}):
                found[device][name] = nics.read_knob(path)
        # The way back is on disk before anything changes.
        if found != originals:
            self._keep(_Kept(good=self._kept.good, originals=found))
        for (device, name), path in paths.items():
            nics.write_knob(path, knobs.get(name, found[device][name]))
        owed = {
            device: {name: value for name, value in own.items() if name in knobs or device not in folders}
            for device, own in found.items()
        }
        if owed != found:
            self._keep(_Kept(good=self._kept.good, originals={d: own for d, own in owed.items() if own}))

    def _lay_down(self, files: Files) -> None:
        """STATE/files is a link, so that all files change in one step."""
        state = self._options.state
        if files == self._files or not (files or (state and (state / "files").is_symlink())):
            return
        state = self._state()
        folder, link = state / f".files-{secrets.token_hex(4)}", state / ".files-link"
        try:
            folder.mkdir(parents=True)
            for job, own in files.items():
                for name, text in own.items():
                    write_text(folder / job / name, text)
            link.symlink_to(folder.name)
            link.replace(state / "files")
            self._files = files
        finally:
            link.unlink(missing_ok=True)
            for old in state.glob(".files-*"):
                if old.resolve() != (state / "files").resolve():
                    shutil.rmtree(old, ignore_errors=True)
