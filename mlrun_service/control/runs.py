"""What callers can do to runs. Each operation is one change in the store."""

import contextlib
import logging
import random
from collections.abc import Callable, Sequence

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_service.control.admission import Admitter, check_configs_fit
from mlrun_service.control.code import CodeSource
from mlrun_service.control.vault import Vault
from mlrun_service.runs import limits, secret_rules, transitions
from mlrun_service.runs.access import CALLER, Caller
from mlrun_service.runs.errors import NotFound
from mlrun_service.runs.hidden import Hidden
from mlrun_service.runs.masks import check_wildcard, parse_mask
from mlrun_service.runs.names import Parent, RunName
from mlrun_service.runs.phases import check_etag, is_managed, stamp_created
from mlrun_service.runs.run_rules import accept_new, accept_update
from mlrun_service.runs.spec_rules import same_spec
from mlrun_service.runs.text_rules import check_text
from mlrun_service.store.run_batch import Record, already_exists
from mlrun_service.store.runs import RunStore

_log = logging.getLogger(__name__)

_SEND_YOUR_OWN = "Send a spec with your own value for each of them, or without them."


class Runs:
    def __init__(self, store: RunStore, vault: Vault, admitter: Admitter, code: CodeSource) -> None:
        self._store = store
        self._vault = vault
        self._admitter = admitter
        self._code = code

    async def create(
        self,
        parent: Parent,
        run_id: str,
        run: Run,
        *,
        request_id: str = "",
        validate_only: bool = False,
        rerun_of: str = "",
        warnings: Sequence[str] = (),
    ) -> Run:
        name = parent.run(run_id or f"run-{random.randbytes(6).hex()}")
        check_text("request_id", request_id, limits.REQUEST_ID_CHARS)
        accept_new(run)
        run.name = str(name)
        run.rerun_of = rerun_of
        caller = CALLER.get()
        run.creator = run.updater = caller.name
        record = Record(run)
        if is_managed(run):
            hidden = self._admitter.normalize(run, Hidden())
            caller.check_backend(run)
            secret_rules.set_owner(run, hidden, Hidden(), caller.name)
            self._vault.put(record, hidden)
            self._admitter.admit(name, run)
            run.status.warnings.extend(warnings)
            run.status.attempts.add(number=1)
            await self._code.check(name, run.spec.code)
        if validate_only:
            return await self._preview(name, run)
        return await self._store.create(name, record, request_id, own_id=bool(run_id))

    async def update(
        self, source: Run, paths: Sequence[str], *, validate_only: bool = False
    ) -> Run:
        name = RunName.parse(source.name, "machine_learning_run.name")
        source.DiscardUnknownFields()
        check_wildcard(paths, source.etag)
        mask = parse_mask(paths, source)
        touches_spec = any(path[0].name == "spec" for path in mask)
        if touches_spec:
            await self._code.check(name, source.spec.code)
        caller = CALLER.get()

        def edit(record: Record) -> None:
            run, record.actor = record.run, caller.name
            check_etag(run, source.etag)
            transitions.check_not_deleted(run)
            old = accept_update(run, source, mask)
            if is_managed(run) and run.configs != old.configs:
                check_configs_fit(run)
            if is_managed(run) and touches_spec:
                self._accept_spec(name, record, old, caller)
            if is_managed(run) and run.configs.user_configs != old.configs.user_configs:
                # They reach the command.
                caller.check_backend(run)
                caller.check_secrets(run, name.project, _SEND_YOUR_OWN)

        if validate_only:
            record = await self._store.get_record(name)
            edit(record)
            return record.run
        return await self._store.change(name, edit)

    async def transition(self, name: RunName, etag: str, edit: Callable[[Run], None]) -> Run:
        """Apply one of `transitions` if the etag holds."""
        actor = CALLER.get().name

        def checked(record: Record) -> None:
            record.actor = actor
            check_etag(record.run, etag)
            edit(record.run)

        return await self._store.change(name, checked)

    async def resume(self, name: RunName, etag: str) -> Run:
        caller = CALLER.get()

        def edit(run: Run) -> None:
            if is_managed(run):
                caller.check_backend(run)
            transitions.resume(run)

        return await self.transition(name, etag, edit)

    async def delete(self, name: RunName, etag: str, *, force: bool, allow_missing: bool) -> Run:
        def edit(run: Run) -> None:
            if not (allow_missing and transitions.is_deleted(run)):
                transitions.delete(run, force)

        try:
            return await self.transition(name, etag, edit)
        except NotFound:
            if allow_missing:
                return Run()
            raise

    async def expunge(self, name: RunName, etag: str) -> None:
        def check(run: Run) -> None:
            check_etag(run, etag)
            transitions.check_expungeable(run)

        actor = CALLER.get().name
        await self._store.expunge(name, check, actor)
        _log.info("Token %r expunged %s", actor, name)

    def _accept_spec(self, name: RunName, record: Record, old: Run, caller: Caller) -> None:
        run = record.run
        stored = self._vault.open(record)
        if not caller.may_use_secrets(old, name.project):
            stored = secret_rules.masked(stored)
        hidden = self._admitter.normalize(run, stored)
        if hidden == stored and same_spec(old.spec, run.spec):
            run.spec.CopyFrom(old.spec)
            return
        caller.check_backend(run)
        if secret_rules.keeps_any(hidden, stored):
            caller.check_secrets(old, name.project, _SEND_YOUR_OWN)
        secret_rules.set_owner(run, hidden, stored, caller.name)
        transitions.check_spec_may_change(old)
        self._admitter.admit(name, run)
        self._vault.put(record, hidden)
        transitions.supersede(run)

    async def _preview(self, name: RunName, run: Run) -> Run:
        with contextlib.suppress(NotFound):
            raise already_exists(await self._store.get(name))
        stamp_created(run)
        if is_managed(run):
            run.status.preview = self._admitter.preview(name, run)
        return run
