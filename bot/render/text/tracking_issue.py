"""The text of a tracking issue."""

from dataclasses import dataclass

from bot.render.text.markdown import Markdown, render_markdown


@dataclass(frozen=True, slots=True)
class TrackingIssue:
    subject: str
    """What the issue tracks, for its ledger line."""
    title: str
    description: Markdown
    marker: Markdown
    """An HTML comment that identifies the issue if the forge created it but the response was lost."""

    @property
    def body(self) -> Markdown:
        return render_markdown(t"{self.description}\n\n{self.marker}")
