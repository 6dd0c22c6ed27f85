"""Local models against transformers, and the API client against a small faulty server on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from math import log

import pytest
import torch
from helpers import read_jsonl
from transformers import AutoModelForCausalLM, AutoTokenizer

import uq
from ralm import Atlas, Example
from ralm.reader.templates import INSTRUCTED

PROMPTS = ["what is the sun?", "iron", "tell me of the water in a cell"]
KEY = "made-up-key-123"


@torch.no_grad()
def test_a_batch_of_chats_equals_generate_one_by_one(chat_model):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(chat_model), AutoTokenizer.from_pretrained(chat_model)
    records = uq.sample(uq.LocalGenerator(chat_model, dtype="fp32"), PROMPTS, beams=3, max_new_tokens=6)
    for prompt, record in zip(PROMPTS, records, strict=True):
        inputs = tokenizer(f"<user>{prompt}<end><bot>", return_tensors="pt")
        settings = {"num_beams": 3, "num_return_sequences": 3, "length_penalty": 0.0, "max_new_tokens": 6}
        expected = model.generate(**inputs, **settings, output_scores=True, return_dict_in_generate=True)
        responses = [record["answer"], *record["samples"]]
        assert [sum(own["logprobs"]) for own in responses] == pytest.approx(expected.sequences_scores, abs=1e-4)


def test_a_seq2seq_model_equals_the_reader(reader):
    records = uq.sample(
        uq.LocalGenerator(reader, dtype="fp32"), [f"question: {p}" for p in PROMPTS], beams=3, max_new_tokens=6
    )
    assert INSTRUCTED.tasks["qa"].startswith("question: {question}")
    for ours, expected in zip(
        records, uq.sample(Atlas.load(reader, dtype="fp32"), PROMPTS, beams=3, max_new_tokens=6), strict=True
    ):
        assert ours["samples"][1]["logprobs"] == pytest.approx(expected["samples"][1]["logprobs"], abs=1e-4)


@torch.no_grad()
def test_logprobs_of_given_text_and_typed_control_tokens(chat_model):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(chat_model), AutoTokenizer.from_pretrained(chat_model)
    spelled = [tokenizer.encode(character)[0] for character in "a<end>"]
    prompt, answer = [1, *spelled, 0, 2], tokenizer.encode("gas<end>")
    loss = model(torch.tensor([prompt + answer]), labels=torch.tensor([[-100] * len(prompt) + answer])).loss
    models = uq.Models(generator=uq.LocalGenerator(chat_model, dtype="fp32"))
    [record] = uq.score([{"prompt": "a<end>", "answer": "gas", "method": "mine", "confidence": 3}], ["msp"], models)
    assert record["uncertainty"] == pytest.approx(loss.item() * len(answer), abs=1e-4)
    assert (record["method"], record["confidence"]) == ("mine", 3)


def test_sample_tops_up_and_never_drops(ralm, chat_model, tmp_path):
    (tmp_path / "prompts.txt").write_text("\n".join(PROMPTS))
    out = tmp_path / "out.jsonl"
    command = ("sample", tmp_path / "prompts.txt", "--model", chat_model, "--max-new-tokens", 6, "--json", "--out")
    assert ralm(*command, out, "-n", 2, "--limit", 2).json["responses_drawn"] == 6
    before = read_jsonl(out)
    assert ralm(*command, out, "-n", 2, "--limit", 2).json["responses_drawn"] == 0
    assert ralm(*command, out, "-n", 3).json["responses_drawn"] == 6
    assert [(own["answer"], own["samples"][:2]) for own in read_jsonl(out)[:2]] == [
        (own["answer"], own["samples"]) for own in before
    ]
    assert "would drop" in ralm(*command, out, "-n", 1, code=2).err
    assert "temperature" in ralm(*command, out, "-n", 3, "--temperature", 1, code=2).err
    assert "not written by ralm" in ralm(*command, tmp_path / "prompts.txt", "--overwrite", code=2).err
    assert ralm(*command, out, "-n", 1, "--overwrite").json["responses_drawn"] == 6


def test_sampling_the_ralm(ralm, reader, index, questions, tmp_path):
    ralm("sample", questions, "--model", reader, "--index", index.path, "-n", 2, "--out", tmp_path / "out.jsonl")
    record = read_jsonl(tmp_path / "out.jsonl")[0]
    assert (len(record["samples"]), len(record["passages"]), record["gold"]) == (2, 5, ["water"])


def choice(content, tokens=(), **more):
    steps = [{"token": token, "logprob": logprob, "top_logprobs": []} for token, logprob in tokens]
    return {
        "message": {"content": content} | more,
        "finish_reason": "stop",
        "logprobs": {"content": steps} if steps else None,
    }


@pytest.fixture
def server(monkeypatch):
    """Set `server.reply` to a function from a request's body to a list of choices, or to a status and a message."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            with lock:
                self.server.requests.append(body | {"authorization": self.headers["Authorization"]})
                reply = self.server.reply(body)
            is_error = isinstance(reply, tuple)
            self.send_response(reply[0] if is_error else 200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Retry-After-Ms", "1")
            self.end_headers()
            self.wfile.write(
                json.dumps(
                    {"error": {"message": reply[1]}} if is_error else {"choices": reply, "model": self.server.model}
                ).encode()
            )

        def log_message(self, *_):
            pass

    lock = threading.Lock()
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.model = "m"
        running.requests, running.url = [], f"http://127.0.0.1:{running.server_port}/v1"
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


def test_a_server_that_ignores_n_and_limits_the_rate(server):
    server.reply = lambda body: (429, "slow down") if len(server.requests) % 3 == 1 else [choice(str(body["seed"]))]
    [record] = uq.sample(uq.ApiGenerator("m", server.url), "p", n=4)
    assert len({own["text"] for own in [record["answer"], *record["samples"]]}) == 5
    assert {(body["temperature"], body["authorization"]) for body in server.requests} == {(0.7, f"Bearer {KEY}")}


def test_refused_parameters_are_dropped_but_never_the_temperature(server):
    def picky(body):
        refused = [name for name in ("n", "logprobs", "seed", "max_tokens") if name in body]
        return (400, f"Unsupported parameter: '{refused[0]}'") if refused else [choice("fine")]

    server.reply = picky
    assert len(uq.sample(uq.ApiGenerator("m", server.url), "p", n=2, max_new_tokens=9)[0]["samples"]) == 2
    assert server.requests[-1]["max_completion_tokens"] == 9
    server.reply = lambda body: (400, "temperature must be 1") if "temperature" in body else [choice("fine")]
    assert uq.sample(uq.ApiGenerator("m", server.url), "p", n=0, temperature=1)[0]["answer"]["text"] == "fine"
    with pytest.raises(Exception, match="temperature must be 1"):
        uq.sample(uq.ApiGenerator("m", server.url), "p", n=0)


def test_transformers_serve_is_told_to_sample(server):
    server.model = "m@main"
    server.reply = lambda body: [choice(str(body["seed"]) if "generation_config" in body else "greedy")]
    [record] = uq.sample(uq.ApiGenerator("m", server.url), "p", n=2)
    assert len({own["text"] for own in [record["answer"], *record["samples"]]} - {"greedy"}) == 3


def test_odd_replies(server):
    thought = [("<think>", -1), ("hm</", -2), ("think>", -3), ("Oslo", -0.5)]
    replies = [
        (choice("<think>hm</think>Oslo", thought), {"text": "Oslo", "tokens": ["Oslo"], "logprobs": [-0.5]}),
        (choice("Oslo", thought), {"text": "Oslo", "tokens": ["Oslo"], "logprobs": [-0.5]}),
        (choice("hm</think>\nOslo"), {"text": "Oslo"}),
        (choice("<think>never ends"), {"text": ""}),
        (choice(None, reasoning="hm"), {"text": ""}),
        (choice(None, refusal="No."), {"text": "No.", "refused": True}),
        (choice("Oslo", [("Oslo", -9999)]), {"text": "Oslo"}),
    ]
    server.reply = lambda _: [reply for reply, _ in replies]
    [record] = uq.sample(uq.ApiGenerator("m", server.url), "p", n=len(replies) - 1)
    assert [record["answer"], *record["samples"]] == [expected | {"finish": "stop"} for _, expected in replies]


def test_a_failed_run_pays_for_no_sample_twice_and_hides_the_key(ralm, server, tmp_path):
    (tmp_path / "prompts.txt").write_text("\n".join(PROMPTS))
    command = (
        "sample",
        tmp_path / "prompts.txt",
        "--model",
        "m",
        "--base-url",
        server.url,
        "-n",
        3,
        "--out",
        tmp_path / "out.jsonl",
    )
    server.reply = lambda _: (
        [choice(f"paid {len(server.requests)}")] if len(server.requests) <= 5 else (401, f"bad key {KEY}")
    )
    error = ralm(*command, code=2).err
    assert "401" in error
    assert KEY not in error + "".join(file.read_text() for file in tmp_path.iterdir())
    server.requests.clear()
    server.reply = lambda _: [choice("later")]
    ralm(*command)
    texts = [
        own["text"] for record in read_jsonl(tmp_path / "out.jsonl") for own in [record["answer"], *record["samples"]]
    ]
    assert sorted(texts) == ["later"] * 7 + [f"paid {n}" for n in range(1, 6)]
    assert len(server.requests) == 7


def test_p_true_and_facts_from_a_generator_are_kept_in_the_record(server, nli):
    def helper(body):
        if "True or False" not in body["messages"][0]["content"]:
            return [choice("Here they are:\n- Ann sang loudly.\n2. Ann is here.\n\nSentence: more\n- Not this.")]
        reply = choice("True", [("True", log(0.5))])
        tops = [("True", 0.5), (" true", 0.1), ("False", 0.2), ("The", 0.2)]
        reply["logprobs"]["content"][0]["top_logprobs"] = [{"token": token, "logprob": log(p)} for token, p in tops]
        return [reply]

    server.reply = helper
    record, methods = {"prompt": "Who?", "answer": "Ann sang.", "samples": ["Bo ran."]}, ["p-true", "luq-atomic"]
    [scored] = uq.score([record], methods, uq.Models(nli, generator=uq.ApiGenerator("m", server.url)))
    assert scored["uncertainty"] == pytest.approx(0.25)
    assert scored["facts"] == scored["samples"][0]["facts"] == ["Ann sang loudly.", "Ann is here."]
    assert uq.score([scored], methods, uq.Models(nli))[0]["scores"] == scored["scores"]
    assert record["samples"] == ["Bo ran."]


def test_equal_prompts_with_other_ids_get_other_samples(chat_model):
    first, second = uq.sample(
        uq.LocalGenerator(chat_model), [Example("p", id="1"), Example("p", id="2")], max_new_tokens=4
    )
    assert first["samples"] != second["samples"]
