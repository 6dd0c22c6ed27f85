"""Any OpenAI-compatible chat endpoint, through the official client."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from queue import Queue
from threading import Event, Lock
from typing import Any
from urllib.parse import urlsplit

from ralm.common.digests import derive_seed
from ralm.common.errors import UserError, first_line
from ralm.common.progress import notice
from ralm.settings import Decoding
from uq.generators.base import Draw, Generator, Request
from uq.generators.thinking import without_thinking

KEY_VARIABLE = "OPENAI_API_KEY"
_RETRIES = 6
# What servers send in place of a log-probability that they did not compute.
_PLACEHOLDER_LOGPROB = -9999
# Parameters that some servers refuse, and the words by which a refusal names them. Samples stay true without any.
_DISPENSABLE = {
    "top_logprobs": ("top_logprobs",),
    "logprobs": ("logprob", "log_prob"),
    "seed": ("seed",),
    "n": ("'n'", '"n"', "`n`", " n ", "candidate", "choices"),
    "max_tokens": ("max_tokens",),
}


class ApiGenerator(Generator):
    """The key comes from OPENAI_API_KEY, and goes nowhere but to the endpoint."""

    def __init__(self, model: str, base_url: str, concurrency: int = 8) -> None:
        address = urlsplit(base_url)
        if address.scheme not in ("http", "https") or not address.netloc:
            raise UserError("The base URL must start with http:// or https://, such as http://localhost:8000/v1.")
        if "@" in address.netloc or address.query:
            raise UserError(f"The base URL must hold no key or password. Set {KEY_VARIABLE} instead.")
        if concurrency < 1:
            raise UserError(f"concurrency must be at least 1, not {concurrency}.")
        self.model, self.base_url, self.concurrency = model, base_url.rstrip("/"), concurrency
        self._refused: set[str] = set()
        self._must_be_told_to_sample = False
        self._lock = Lock()

    def describe(self) -> dict[str, Any]:
        return {"model": self.model, "base_url": self.base_url}

    def draw(self, requests: Sequence[Request], decoding: Decoding) -> Iterator[Draw]:
        if not decoding.is_sampling and decoding.width > 1:
            raise UserError("An API offers no beam search. Use --temperature, or --beams 1 for greedy decoding.")
        _ = self._client
        ready: Queue[Draw | BaseException | None] = Queue()
        stopped, failure = Event(), None

        def work(number: int) -> None:
            try:
                self._fill(requests[number], decoding, stopped, lambda found: ready.put(Draw(number, found)))
                ready.put(None)
            except BaseException as error:
                stopped.set()
                ready.put(error)

        with ThreadPoolExecutor(self.concurrency) as pool:
            for number in range(len(requests)):
                pool.submit(work, number)
            try:
                running = len(requests)
                while running:  # After a failure, replies still on their way are paid for, so they are handed on too.
                    if isinstance(event := ready.get(), Draw):
                        yield event
                    else:
                        running, failure = running - 1, failure or event
            finally:
                stopped.set()
        if failure:
            raise failure

    @cached_property
    def _client(self) -> Any:
        try:
            import openai
        except ImportError:
            raise UserError("An API needs the official client: pip install openai") from None
        return openai.OpenAI(
            base_url=self.base_url, api_key=os.environ.get(KEY_VARIABLE) or "none", max_retries=_RETRIES
        )

    def _fill(
        self, request: Request, decoding: Decoding, stopped: Event, hand_on: Callable[[list[dict[str, Any]]], None]
    ) -> None:
        """Asks until the request has its responses: many servers ignore `n`, or give fewer."""
        held, example = request.held, request.example
        while held < decoding.kept and not stopped.is_set():
            seed = derive_seed(decoding.seed, example.id, example.question, held) % 2**31
            choices = self._ask(example.question, decoding, decoding.kept - held, seed)
            hand_on([_response(choice, with_alternatives=held + rank == 0) for rank, choice in enumerate(choices)])
            held += len(choices)

    def _ask(self, prompt: str, decoding: Decoding, count: int, seed: int) -> list[Any]:
        import openai

        while True:
            with self._lock:
                refused = set(self._refused)
            wanted = {
                "n": count,
                "seed": seed,
                "logprobs": True,
                "top_logprobs": 10,
                "max_tokens": decoding.max_new_tokens,
            }
            sent = {name: value for name, value in wanted.items() if name not in refused}
            temperature = (decoding.temperature or 1.0) if decoding.is_sampling else 0.0
            settings: dict[str, Any] = {} if "temperature" in refused else {"temperature": temperature}
            if decoding.top_p is not None:
                settings["top_p"] = decoding.top_p
            if "max_tokens" in refused:
                settings["max_completion_tokens"] = decoding.max_new_tokens
            if self._must_be_told_to_sample and decoding.is_sampling:
                settings["extra_body"] = {"generation_config": '{"do_sample": true, "top_k": 0}'}
            try:
                reply = self._client.chat.completions.create(
                    model=self.model, messages=[{"role": "user", "content": prompt}], **sent, **settings
                )
            except openai.APIStatusError as error:
                if error.status_code not in (400, 422, 500) or not self._adapt(str(error), sent, settings, decoding):
                    raise self._failure(f"answered {error.status_code}: {first_line(error)}") from None
            except openai.OpenAIError as error:
                raise self._failure(f"cannot be reached: {first_line(error)}") from None
            else:
                if not getattr(reply, "choices", None):
                    raise self._failure("sent a reply without choices")
                # `transformers serve`, known by its model@revision, is greedy at any temperature unless the model's
                # own config samples. Equal samples would make every answer look certain, so that reply is dropped.
                is_transformers = str(getattr(reply, "model", "")).startswith(f"{self.model}@")
                if not (is_transformers and decoding.is_sampling and "extra_body" not in settings):
                    return reply.choices[:count]
                self._must_be_told_to_sample = True

    def _adapt(self, complaint: str, sent: dict[str, Any], settings: dict[str, Any], decoding: Decoding) -> bool:
        """Drops the parameter that the server complains of, if the samples stay what was asked for without it."""
        complaint = f" {complaint.lower()} "
        named = [
            name for name, signs in _DISPENSABLE.items() if name in sent and any(sign in complaint for sign in signs)
        ]
        # Reasoning models take no temperature. They sample at 1, which does for a helper's reply or if 1 was asked.
        if "temperature" in complaint and "temperature" in settings and (decoding.temperature or 1.0) == 1:
            named.append("temperature")
        if not named and sent.get("n", 1) > 1:  # llama.cpp and others refuse it without naming it.
            named = ["n"]
        with self._lock:
            if named and named[0] not in self._refused:
                notice(f"The server refuses {named[0]!r}; going on without it.")
            self._refused.update(named[:1], ["top_logprobs"] if named[:1] == ["logprobs"] else [])
        return bool(named)

    def _failure(self, what: str) -> UserError:
        if key := os.environ.get(KEY_VARIABLE):
            what = what.replace(key, "[key]")
        return UserError(
            f"{self.base_url} {what[:300].rstrip('.')}. Saved samples are kept: repeat the command to go on."
        )


def _response(choice: Any, with_alternatives: bool) -> dict[str, Any]:
    message = choice.message
    content = getattr(message, "content", None) or ""
    response: dict[str, Any] = {
        "text": content if isinstance(content, str) else "".join(p.get("text", "") for p in content)
    }
    steps = getattr(getattr(choice, "logprobs", None), "content", None) or []
    if steps and all(step.logprob is not None and step.logprob > _PLACEHOLDER_LOGPROB for step in steps):
        response |= {"tokens": [step.token for step in steps], "logprobs": [min(0.0, step.logprob) for step in steps]}
        if with_alternatives and all(getattr(step, "top_logprobs", None) for step in steps):
            tops = (step.top_logprobs for step in steps)
            response["alternatives"] = [
                [[top.token, top.logprob] for top in own if top.logprob is not None] for own in tops
            ]
    if "</think>" in "".join(response.get("tokens", ())) and "</think>" not in response["text"]:
        # The server took the thinking out of the text, but left it in the log-probabilities.
        response["text"] = "</think>" + response["text"]
    response = without_thinking(response) | {"finish": choice.finish_reason}
    if refusal := getattr(message, "refusal", None):
        return {"text": refusal, "finish": choice.finish_reason, "refused": True}
    return response | ({"refused": True} if choice.finish_reason == "content_filter" else {})
