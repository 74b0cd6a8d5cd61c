"""The `raw` format: the text goes to the model as it is, and the output comes back as decoded."""

import re
from collections.abc import Sequence

from dragoman.server.text.alignment import Attention, link_words
from dragoman.server.text.checks import Fault
from dragoman.server.text.drafts import Draft, Model
from dragoman.server.text.letters import UNKNOWN
from dragoman.server.text.rendition import Rendition, chain
from dragoman.server.text.rewrite import Edit, Rewrite


async def translate_raw(text: str, models: Sequence[Model], aligned: bool) -> list[Rendition]:
    model, *onward = models
    drafts = (await model.translate(text, retries=0))[: 1 + model.alternatives]
    renditions = [await _render(text, draft, model, aligned) for draft in drafts]
    if not onward:
        return renditions
    return [chain(renditions[0], second) for second in await translate_raw(renditions[0].text, onward, aligned)]


async def _render(text: str, draft: Draft, model: Model, aligned: bool) -> Rendition:
    unknown = [Edit(*match.span(), "") for match in re.finditer(UNKNOWN, draft.text)]
    output, links = Rewrite(draft.text, unknown), []
    if aligned and draft.tokens:
        weights, read, written = await model.attend(text, draft)
        links = link_words(Attention(weights, read, list(map(output.forward, written))), text, output.text, ())
    found = {Fault.UNKNOWN_CHARACTER: unknown, Fault.CUT_OFF: not draft.complete}
    return Rendition(output.text, draft.cost, frozenset(fault for fault in found if found[fault]), (), links)
