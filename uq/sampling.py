"""From prompts to records, with any generator."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ralm.common.errors import UserError
from ralm.settings import Decoding
from ralm.tasks.example import Example
from uq.generators.base import Generator, Request
from uq.records import Record

if TYPE_CHECKING:
    from ralm.atlas import Atlas

LONG_TEXT_TEMPERATURE = 0.7
LONG_TEXT_SAMPLES = 10
LONG_TEXT_TOKENS = 512


def sample(
    generator: "Atlas | Generator",
    prompts: str | Sequence[str | Example],
    *,
    beams: int | None = None,
    n: int | None = None,
    temperature: float | None = None,
    top_p: float | None = None,
    max_new_tokens: int | None = None,
    seed: int = 0,
) -> list[Record]:
    """One record per prompt: an answer and `n` more responses, with all that the logit hook saw.

    The RALM searches 5 beams by default. Any other generator samples at temperature 0.7, 10 times beside the answer.
    """
    is_ralm = not isinstance(generator, Generator)
    decoding = choose_decoding(is_ralm, beams, n, temperature, top_p, max_new_tokens, seed)
    examples = [Example.of(prompt) for prompt in ([prompts] if isinstance(prompts, str) else prompts)]
    return generate_records(as_generator(generator), examples, decoding)


def generator_for(model: str | None, base_url: str | None, device: str, dtype: str, concurrency: int = 8) -> Generator:
    """The endpoint at `base_url`, or else a local model."""
    if not model:
        raise UserError("--base-url needs --model, the name that the endpoint knows its model by.")
    if base_url:
        from uq.generators.api import ApiGenerator

        return ApiGenerator(model, base_url, concurrency)
    from uq.generators.local import LocalGenerator

    return LocalGenerator(model, device, dtype)


def as_generator(generator: "Atlas | Generator") -> Generator:
    if isinstance(generator, Generator):
        return generator
    from uq.generators.retrieval_augmented import AtlasGenerator

    return AtlasGenerator(generator)


def choose_decoding(
    is_ralm: bool,
    beams: int | None,
    n: int | None,
    temperature: float | None,
    top_p: float | None,
    max_new_tokens: int | None,
    seed: int,
) -> Decoding:
    if not is_ralm and beams is None:
        temperature = LONG_TEXT_TEMPERATURE if temperature is None else temperature
        n = LONG_TEXT_SAMPLES if n is None else n
    if max_new_tokens is None:
        max_new_tokens = Decoding.max_new_tokens if is_ralm else LONG_TEXT_TOKENS
    return Decoding(beams, None if n is None else n + 1, temperature, top_p, max_new_tokens, seed)


def generate_records(generator: Generator, examples: Sequence[Example], decoding: Decoding) -> list[Record]:
    responses: list[list[dict[str, Any]]] = [[] for _ in examples]
    fields: dict[int, dict[str, Any]] = {}
    for draw in generator.draw(list(map(Request, examples)), decoding):
        responses[draw.number] += draw.responses
        fields.setdefault(draw.number, draw.fields)
    return [build_record(example, responses[number], fields[number]) for number, example in enumerate(examples)]


def build_record(example: Example, responses: list[dict[str, Any]], fields: dict[str, Any]) -> Record:
    known = {"id": example.id, "group": example.group, "gold": list(example.gold)}
    prompt = " ".join(filter(None, [example.title, example.question]))
    record: Record = {key: value for key, value in known.items() if value} | {"prompt": prompt}
    record |= {"answer": responses[0], "samples": responses[1:], "decoding": "sample"} | fields
    # A column that came with the question must not pass for a judgement of this new answer.
    stale = ("quality", "sentences", "facts", "p_true", "options", "generator")
    return record | {key: value for key, value in example.extras.items() if key not in record and key not in stale}
