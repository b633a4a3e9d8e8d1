"""Acts on all the runs of one `run_set`."""

import asyncio

from mlrun_api.v1.runs_pb2 import ListMachineLearningRunsRequest, ListMachineLearningRunsResponse
from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_service.control.listing import Listing
from mlrun_service.runs import limits, transitions
from mlrun_service.runs.access import CALLER
from mlrun_service.runs.attempts import current_attempt, is_prepared
from mlrun_service.runs.errors import FailedPrecondition, InvalidArgument, NotFound, quoted
from mlrun_service.runs.names import Parent, RunName
from mlrun_service.runs.phases import is_managed
from mlrun_service.runs.text_rules import check_text
from mlrun_service.store.run_batch import Record
from mlrun_service.store.runs import RunStore


class RunSets:
    def __init__(self, store: RunStore, listing: Listing) -> None:
        self._store = store
        self._listing = listing

    async def cancel(self, parent: Parent, run_set: str) -> int:
        """Returns how many runs were live."""
        if not run_set:
            raise InvalidArgument("run_set", "it is empty. Name the set to cancel.")
        check_text("run_set", run_set, limits.SHORT_TEXT_CHARS)
        # Backticks, since a star in other quotes would be a wildcard.
        members = f"run_set = `{run_set.replace('`', '``')}`"
        request = ListMachineLearningRunsRequest(
            parent=str(parent), filter=f"{members} AND state = STATE_ACTIVE", page_size=1000
        )
        live: list[tuple[bool, str, str]] = []
        while True:
            page = await self._list(request)
            live += [(_holds_slot(run), run.name, run.uid) for run in page.machine_learning_runs]
            if not page.next_page_token:
                break
            request.page_token = page.next_page_token
        if not live:
            request = ListMachineLearningRunsRequest(
                parent=str(parent), filter=members, page_size=1, show_deleted=True
            )
            if not (await self._list(request)).machine_learning_runs:
                raise NotFound(
                    f"No run in {parent} has the run_set {quoted(run_set)}.",
                    reason="RUN_SET_NOT_FOUND",
                )
        # Changes commit in this order: the queue from its back, and then those that hold it up.
        live.sort(key=lambda each: each[0])
        cancelling = asyncio.gather(*(self._cancel_one(name, uid) for _, name, uid in live))
        return sum(await asyncio.shield(cancelling))

    async def _list(
        self, request: ListMachineLearningRunsRequest
    ) -> ListMachineLearningRunsResponse:
        return ListMachineLearningRunsResponse.FromString(await self._listing.list(request))

    async def _cancel_one(self, name: str, uid: str) -> bool:
        actor = CALLER.get().name

        def edit(record: Record) -> None:
            record.actor = actor
            transitions.cancel(record.run)

        try:
            await self._store.change(RunName.parse(name), edit, uid=uid)
        except (FailedPrecondition, NotFound):
            return False  # It has just finished.
        return True


def _holds_slot(run: Run) -> bool:
    return not is_managed(run) or is_prepared(current_attempt(run))
