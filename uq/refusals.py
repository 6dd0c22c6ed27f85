"""Tells a refusal to answer from an answer. The phrases are English."""

import re

from uq.records import Response

_KNOWLEDGE = r"(information|knowledge|data|details?|records?|context|results?)"
_DECLINES = re.compile(
    "|".join(
        [
            r"^(i'm|i am) (so |very |really )?(sorry|afraid)|^(sorry|my apologies)\b|^i apologi[sz]e",
            r"\bi (cannot|can't|can not|could not|couldn't|won't|will not|(am|was) (unable|not able) to) "
            r"(be able to )?(find|provide|answer|help|assist|give|locate|generate|tell|identify|write|comply|access)",
            r"\bi'm (unable|not able) to\b|\b(i'm|i am) not (familiar|aware|sure (who|which|what))",
            rf"\bi (do not|don't) (know\b|have\b.{{0,40}}\b({_KNOWLEDGE}|access))|\bi have no ({_KNOWLEDGE}|idea)",
            rf"^(unfortunately, )?there is (no|not (enough|much)|insufficient) .{{0,30}}{_KNOWLEDGE} "
            r".{0,20}(about|on|available)",
            r"\b(could|can) you (please )?(provide|give|specify|clarify)\b|\bplease (provide|specify|clarify)\b",
        ]
    )
)
# A disclaimer with this much after it has answered after all.
_SENTENCES_THAT_MAKE_AN_ANSWER = 3


def is_refusal(response: Response) -> bool:
    if response.refused or not response.sentences:
        return True
    # Words in quotation marks are someone else's.
    texts = [re.sub(r'["“].*?["”]', "", sentence.text.lower().replace("’", "'")) for sentence in response.sentences]
    declining = [bool(_DECLINES.search(text)) for text in texts]
    return any(declining[:2]) and declining.count(False) < _SENTENCES_THAT_MAKE_AN_ANSWER
