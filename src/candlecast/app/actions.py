"""What each of the app's buttons does to the workspace."""

from collections.abc import Callable, Mapping, Sequence
from typing import IO

from candlecast.app.forms import remove_row
from candlecast.app.sources import parse_tickers
from candlecast.app.state import State
from candlecast.app.views import RUN_VIEWS
from candlecast.app.workspace import Workspace
from candlecast.errors import SettingsError
from candlecast.report.common.phrases import format_name_list

type Texts = dict[str, str]
type Uploads = Sequence[tuple[str, IO[bytes]]]

_ATTACHMENT_OPTIONS = ("holdings", "fx", "universe")


def perform_action(workspace: Workspace, action: str, texts: Mapping[str, str], uploads: Uploads = ()) -> None:
    """Apply the request `action` with the fields `texts`.

    Raises:
        CandlecastError: If the request is invalid. The state is then unchanged.
    """
    handlers: dict[str, Callable[[Texts], None]] = {
        "add": lambda texts: _add_sources(workspace, texts, uploads),
        "attach": lambda texts: _attach_file(workspace, texts, uploads),
        "remove": lambda texts: _remove_sources(workspace, texts),
        "update": lambda texts: _update_form(workspace, texts),
        "run": lambda texts: _request_run(workspace, texts),
        "undo": lambda _: workspace.set_state(workspace.undo.state if workspace.undo else workspace.state),
        "dismiss": lambda _: _dismiss_undo(workspace),
        "refresh": lambda _: workspace.refresh_tickers(),
        "retry": lambda texts: workspace.scheduler.retry(texts.get("job", "")),
        "cancel": lambda _: workspace.scheduler.cancel(),
    }
    if action not in handlers:
        raise SettingsError(f"The app has no action {action!r}. Reload the page.")
    with workspace.lock:
        handlers[action](dict(texts))


def _add_sources(workspace: Workspace, texts: Texts, uploads: Uploads) -> None:
    tickers = parse_tickers(texts.get("tickers", ""))
    files = [workspace.store.add_upload(name, content) for name, content in uploads]
    replaced = {file.name for file in files} & {source.name for source in workspace.state.sources}
    # Another file of the same name may have another format, so it is asked about afresh.
    state = _remove_source_forms(workspace.state, replaced).add_sources([*files, *tickers])
    workspace.set_state(state, f"Replaced {format_name_list(sorted(replaced))}." if replaced else "")


def _remove_sources(workspace: Workspace, texts: Texts) -> None:
    """Remove the source `name`, or every source if there is no such field."""
    state = workspace.state
    names = {texts["name"]} if "name" in texts else {source.name for source in state.sources}
    sources = tuple(source for source in state.sources if source.name not in names)
    state = _remove_source_forms(state, names).model_copy(update={"sources": sources})
    workspace.set_state(state, f"Removed {format_name_list(sorted(names))}.")


def _remove_source_forms(state: State, names: set[str]) -> State:
    keys = {f"source:{name}" for name in names}
    return state.model_copy(update={"forms": {key: form for key, form in state.forms.items() if key not in keys}})


def _attach_file(workspace: Workspace, texts: Texts, uploads: Uploads) -> None:
    """Set the file of `option` to the first upload, or to none."""
    if (option := texts.get("option", "")) not in _ATTACHMENT_OPTIONS:
        raise SettingsError(f"The app takes no file for {option!r}. Reload the page.")
    attachments = dict(workspace.state.attachments)
    previous = attachments.pop(option, None)
    if uploads:
        attachments[option] = workspace.store.add_upload(*uploads[0])
    state = workspace.state.model_copy(update={"attachments": attachments}).replace_form(f"attachment:{option}", {})
    workspace.set_state(state, f"{'Replaced' if uploads else 'Removed'} {previous.name}." if previous else "")


def _update_form(workspace: Workspace, texts: Texts) -> None:
    """Store the fields of the form `form`. `remove_row` deletes a row, and `reset` every field."""
    key, row, is_reset = texts.pop("form", ""), texts.pop("remove_row", ""), texts.pop("reset", "")
    texts = {} if is_reset else workspace.state.forms.get(key, {}) | texts
    description = "Reset the form." if is_reset else "Removed a row." if row else ""
    texts = remove_row(texts, int(row)) if row.isdecimal() else texts
    workspace.set_state(workspace.state.replace_form(key, texts), description)


def _request_run(workspace: Workspace, texts: Texts) -> None:
    """Store the form, and run it. If it is invalid, its view shows the errors."""
    view, _, variant = texts.get("form", "").partition(":")
    if view not in RUN_VIEWS:
        raise SettingsError(f"The app cannot run {view!r}. Reload the page.")
    _update_form(workspace, texts)
    if job := RUN_VIEWS[view](workspace, variant).job:
        workspace.request_job(job)


def _dismiss_undo(workspace: Workspace) -> None:
    workspace.undo = None
    workspace.store.delete_unused_uploads(workspace.state)
    workspace.scheduler.notify()
