"""GitLab's slash commands in notes and descriptions."""

import re

from markdown_it import MarkdownIt

_NAMES = """
approve unapprove merge rebase close reopen draft ready lock unlock title target_branch run_pipeline submit_review
request_review reviewer assign unassign reassign assign_reviewer unassign_reviewer reassign_reviewer label labels
unlabel relabel milestone copy_metadata estimate estimate_time spend spend_time subscribe unsubscribe todo done react
award shrug tableflip blocks blocked_by unlink cc status type link page publish move clone due weight duplicate relate
epic iteration severity timeline confidential tag zoom
"""
_COMMAND = re.compile(rf"/({'|'.join(_NAMES.split())}|remove_\w+)(?: .*)?\s*", re.IGNORECASE)


def extract_commands(text):
    """Return the text that GitLab stores, and the commands that it runs: those in column 0 of a top-level paragraph."""
    text = text.replace("\r", "")
    lines = text.split("\n")
    candidates = {index: match for index, line in enumerate(lines) if (match := _COMMAND.fullmatch(line))}
    tokens = MarkdownIt().parse(text) if candidates else ()
    paragraphs = [range(*token.map) for token in tokens if token.type == "paragraph_open" and token.level == 0]
    commands = {index: match for index, match in candidates.items() if any(index in span for span in paragraphs)}
    stored_text = "\n".join(line for index, line in enumerate(lines) if index not in commands)
    return stored_text.rstrip(), [match[1].lower() for match in commands.values()]
