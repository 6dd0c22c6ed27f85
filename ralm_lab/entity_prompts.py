"""Prompts for FActScore-Bio and FActScore-Dis, and the list of diseases behind the second."""

import json
import random
from collections.abc import Callable, Iterator
from datetime import date
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import quote, unquote, urlencode
from urllib.request import Request, urlopen

from ralm.common.errors import UserError, unknown
from ralm.common.files import StrPath
from ralm.common.progress import progress
from ralm.common.rows import read_text
from ralm.common.sources import ROW_SUFFIXES, find_sources
from ralm.tasks.task_rows import task_rows

PROMPTS = {
    # As printed in the LUQ paper, appendix D.
    "bio": "Tell me a short bio of the person {}. Begin with their birth, significant life events, achievements, and "
    "contributions. Include their education, career milestones, any notable awards or recognitions received, and "
    "their impact on their field or society. Ensure the biography is concise, factual, and engaging, covering key "
    "aspects of their life and work.",
    # The paper prints none for diseases.
    "disease": "Tell me about the disease {}. Cover its causes, symptoms, diagnosis, treatment and prognosis. "
    "Keep the description concise and factual.",
}
BANDS = ("very rare", "rare", "medium", "frequent", "very frequent")

# The paper's query, which takes instances of "class of disease", joined to the English Wikipedia page.
DISEASE_QUERY = """SELECT ?item ?article WHERE {
  ?item wdt:P31 wd:Q112193867 .
  ?article schema:about ?item ; schema:isPartOf <https://en.wikipedia.org/> .
}"""
_WIKIDATA = "https://query.wikidata.org/sparql"
_PAGE_VIEWS = "https://wikimedia.org/api/rest_v1/metrics/pageviews/per-article/en.wikipedia/all-access/user"
_ENTITY = ("topic", "entity", "name")

Fetch = Callable[[str], Any]


def entity_prompts(kind: str, entities: StrPath) -> Iterator[dict[str, str]]:
    """`entities` has one name a line, or rows with a `topic` and perhaps a `group`."""
    if kind not in PROMPTS:
        raise unknown("kind of prompt", kind, PROMPTS)
    groups: dict[str, str] = {}
    for source in find_sources(entities, (*ROW_SUFFIXES, ".txt")):
        if source.path and source.suffix == ".txt":
            groups |= {line.strip(): "" for line in read_text(source.path).split("\n") if line.strip()}
        else:
            groups |= {row.require(*_ENTITY): row.text("group", "frequency") for row in task_rows([source], _ENTITY)}
    for name, group in groups.items():
        yield {"id": name, "topic": name, "prompt": PROMPTS[kind].format(name)} | ({"group": group} if group else {})


def fetch_json(url: str) -> Any:
    """None if there is no such page."""
    try:
        with urlopen(Request(url, headers={"User-Agent": "ralm (research tool)"}), timeout=120) as reply:
            return json.load(reply)
    except (URLError, TimeoutError, ValueError) as error:
        if isinstance(error, HTTPError) and error.code == 404:
            return None
        raise UserError(f"Cannot fetch {url[:80]}: {error}. Check the connection and try again.") from None


def disease_list(
    per_band: int = 36, candidates: int = 1000, seed: int = 0, fetch: Fetch = fetch_json
) -> list[dict[str, Any]]:
    """`per_band` diseases from each quintile of last year's page views, among `candidates` drawn at random."""
    if not 0 < per_band * len(BANDS) <= candidates:
        raise UserError(f"{candidates} candidates cannot fill five bands of {per_band}.")
    reply = fetch(f"{_WIKIDATA}?{urlencode({'query': DISEASE_QUERY, 'format': 'json'})}")
    found = reply["results"]["bindings"] if reply else []
    pages = {
        unquote(row["article"]["value"].partition("/wiki/")[2]): row["item"]["value"].rpartition("/")[2]
        for row in found
    }
    generator, year = random.Random(seed), date.today().year - 1
    diseases = []
    drawn = generator.sample(sorted(pages), min(candidates, len(pages)))
    with progress("Page views", len(drawn)) as advance:
        for page in drawn:
            months = fetch(f"{_PAGE_VIEWS}/{quote(page, safe='')}/monthly/{year}0101/{year}1231") or {"items": []}
            views = sum(month["views"] for month in months["items"])
            diseases.append({"topic": page.replace("_", " "), "wikidata": pages[page], "views": views})
            advance(1)
    diseases.sort(key=lambda disease: (disease["views"], disease["topic"]))
    chosen = []
    for number, band in enumerate(BANDS):
        quintile = diseases[number * len(diseases) // len(BANDS) : (number + 1) * len(diseases) // len(BANDS)]
        chosen += [disease | {"group": band} for disease in generator.sample(quintile, min(per_band, len(quintile)))]
    return chosen
