"""What every page has: a client, a view that lives in its URL, a top bar and an outage banner."""

import asyncio
from urllib.parse import quote, urlencode

from fastapi import Request
from nicegui import ui

from mlrun_client import AsyncClient, errors, names
from mlrun_client.ui.jobs import Jobs
from mlrun_client.ui.widgets import Notice, box, button

_PROBE_SECONDS = 10
_THEME_COOKIE = "mlrun-theme"
_SWITCH_THEME = f"""() => {{
    Quasar.Dark.toggle();
    const theme = Quasar.Dark.isActive ? "dark" : "light";
    document.cookie = `{_THEME_COOKIE}=${{theme}}; path=/; max-age=31536000; samesite=lax`;
}}"""

Value = str | list[str]


def url(path: str, /, **query: Value) -> str:
    given = {key: value for key, value in query.items() if value}
    return f"{path}?{urlencode(given, doseq=True, safe='/,')}" if given else path


def project_of_run(run_name: str) -> str:
    return project_of(run_name.rpartition("/machineLearningRuns/")[0])


def project_of(parent: str) -> str:
    """The shortest text that `--project` takes for this parent."""
    project = parent.removeprefix("projects/").partition("/")[0]
    return project if names.parent_of(project) == parent else parent


class Page:
    def __init__(self, request: Request, usual_project: str) -> None:
        self._path = quote(request.scope["path"])
        self._view = {key: request.query_params.getlist(key) for key in request.query_params}
        self._usual_project = usual_project
        self.project = self.get("project") or usual_project
        self.client = AsyncClient(project=self.project, retry_for=1)
        self.jobs = Jobs()
        ui.context.client.on_delete(self._close)
        ui.on("hidden", lambda event: self._pause(event.args))
        ui.dark_mode({"dark": True, "light": False}.get(request.cookies.get(_THEME_COOKIE, "")))
        self._top_bar()
        self._banner = Notice("warn banner")
        self.body = box("page")
        self.jobs.every(1, self._probe, lambda _: None)

    def get(self, key: str) -> str:
        return "".join(self.get_all(key)[:1])

    def get_all(self, key: str) -> list[str]:
        return self._view.get(key, [])

    def set(self, **changes: Value) -> None:
        """Change the view, and the address bar with it. An empty value removes its key."""
        for key, value in changes.items():
            self._view[key] = [value] * bool(value) if isinstance(value, str) else value
        view: dict[str, Value] = {**self._view, "project": self._in_links(self.project)}
        ui.navigate.history.replace(url(self._path, **view))

    def link(self, path: str, /, **query: Value) -> str:
        return url(path, **query, project=self._in_links(self.project))

    def link_beside(self, run_name: str, path: str, /, **query: Value) -> str:
        """A link within the run's own project, which differs from the page's in a list of all."""
        return url(path, **query, project=self._in_links(project_of_run(run_name)))

    def link_to_run(self, run_name: str) -> str:
        return self.link_beside(run_name, f"/runs/{quote(names.id_of(run_name), safe='')}")

    def _in_links(self, project: str) -> str:
        """Someone else's dashboard may have another usual project."""
        return "" if project == self._usual_project == "default" else project

    def _top_bar(self) -> None:
        with box("top-bar", "header"):
            ui.link("mlrun-service", self.link("/")).classes("brand")
            ui.label("/").classes("muted")
            project = ui.input(value=self.project).classes("project")
            project.props('aria-label=Project title="Type a project, or - for all"')
            project.on(
                "keydown.enter", lambda: ui.navigate.to(url("/", project=project.value or ""))
            )
            ui.space()
            theme = button("", icon="contrast", kind="quiet")
            theme.props('aria-label="Switch theme"').on("click", js_handler=_SWITCH_THEME)

    async def _probe(self) -> None:
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                await self.client.describe_service()
        except (errors.Unavailable, TimeoutError):
            self._banner.say(
                "The service is unreachable. This page may be out of date, and will catch up by"
                " itself."
            )
        except errors.Error as error:
            self._banner.say(str(error))
        else:
            self._banner.say("")

    def _pause(self, is_hidden: bool) -> None:
        if is_hidden:
            self.jobs.visible.clear()
        else:
            self.jobs.visible.set()

    async def _close(self) -> None:
        self.jobs.stop()
        await self.client.close()
