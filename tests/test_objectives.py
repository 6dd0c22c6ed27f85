"""Each loss against a case worked out with stock transformers and NumPy, and where its gradients go."""

from random import Random

import numpy as np
import pytest
import torch
from scipy.special import softmax
from transformers import AutoModel, AutoTokenizer, T5ForConditionalGeneration
from transformers.modeling_outputs import BaseModelOutput

from ralm import Passage
from ralm.common.devices import Placement
from training.data import TrainingData
from training.learner import Learner, load_atlas
from training.pretraining import mask_spans, pretraining_example
from training.recipe import Recipe

LOSSES = ["pdist", "emdr2", "loop", "adist"]


@pytest.fixture
def setup(reader, index, questions):
    def make(**keys):
        recipe = Recipe(
            **{"reader": reader, "index": str(index.path), "data": str(questions), "passages": 3, "batch_size": 3}
            | keys
        )
        learner = Learner(load_atlas(recipe, None, index, Placement.choose("cpu", "fp32")), recipe)
        return learner, TrainingData(recipe, index).batch(0, learner.atlas.prompter)

    return make


@torch.no_grad()
def worked_out(loss, scale, learner, lesson, reader, encoder):
    t5 = T5ForConditionalGeneration.from_pretrained(reader, attn_implementation="eager")
    bert, tokenizer = AutoModel.from_pretrained(encoder), AutoTokenizer.from_pretrained(encoder)
    passages = [hit.passage for hit in learner.atlas.retrieve([lesson.example])[0]]
    states = [t5.encoder(torch.tensor([own]))[0] for own in learner.atlas.prompter.inputs(lesson.example, passages)[0]]
    target, steps = torch.tensor([lesson.target]), range(len(lesson.target))

    def read(chosen):
        return t5(encoder_outputs=BaseModelOutput(torch.cat(chosen, 1)), labels=target, output_attentions=True)

    def embed(text):
        return bert(**tokenizer(text, return_tensors="pt"))[0][0].mean(0).numpy()

    query, vectors = embed(lesson.example.question), np.array([embed(f"{p.title} {p.text}") for p in passages])
    divisor = 24**0.5 if scale == "atlas" else np.linalg.norm(query) * np.linalg.norm(vectors, axis=1).mean()
    retriever = softmax(vectors @ query / divisor / 0.3)
    reader_loss = read(states).loss.item() * len(steps)
    if loss == "emdr2":
        chances = np.array([(read([own]).logits[0] / 0.5).softmax(-1)[steps, lesson.target].numpy() for own in states])
        return reader_loss, -np.log(retriever @ chances).sum()
    if loss == "pdist":
        teacher = [-read([own]).loss.item() for own in states]
    elif loss == "loop":
        teacher = [read(states[:k] + states[k + 1 :]).loss.item() for k in range(3)]
    else:
        by_token = 0
        for block, attention in zip(t5.decoder.block, read(states).cross_attentions, strict=True):
            norms = block.layer[1].EncDecAttention.v(torch.cat(states, 1))[0].view(-1, 3, 12).norm(dim=-1)
            by_token += (attention[0] * norms.T[:, None]).mean(0).sum(0)
        teacher = [own.sum().item() / (256 * 2 * len(steps)) for own in by_token.split([s.shape[1] for s in states])]
    gold = softmax(np.array(teacher) / (0.002 if loss == "adist" else 0.5))
    return reader_loss, (gold * np.log(gold / retriever)).sum()


@pytest.mark.parametrize("scale", ["cosine", "atlas"])
@pytest.mark.parametrize("loss", LOSSES)
def test_losses(setup, reader, encoder, loss, scale):
    temperatures = {"score_temperature": 0.3, "teacher_temperature": 0.002 if loss == "adist" else 0.5}
    learner, lessons = setup(retriever_loss=loss, score_scale=scale, dropout=0, **temperatures)
    expected = np.sum([worked_out(loss, scale, learner, lesson, reader, encoder) for lesson in lessons], 0)
    assert [own.item() for own in learner(lessons)] == pytest.approx(expected, rel=1e-3)


def test_the_teacher_has_no_dropout(setup):
    (reader_loss, retriever_loss), (noisy_reader, noisy_retriever) = (
        learner(lessons) for learner, lessons in (setup(dropout=0), setup(dropout=0.5))
    )
    assert noisy_retriever.item() == pytest.approx(retriever_loss.item())
    assert noisy_reader.item() != pytest.approx(reader_loss.item())


@pytest.mark.parametrize("mode", ["query-side", "full"])
@pytest.mark.parametrize("loss", LOSSES)
def test_gradients_go_only_where_they_should(setup, loss, mode):
    learner, lessons = setup(retriever_loss=loss, retriever_mode=mode, dropout=0, prior=0.1)
    parts = {
        "reader": learner.reader,
        "query": learner.retriever.query_encoder,
        "passage": learner.retriever.passage_encoder,
    }
    reached = []
    for own in learner(lessons):
        own.backward()
        reached.append(
            {
                name
                for name, part in parts.items()
                if any(p.grad is not None and p.grad.any() for p in part.parameters())
            }
        )
        learner.zero_grad()
    assert reached == [{"reader"}, {"query"} if mode == "query-side" else {"query", "passage"}]


def test_recomputing_activations_gives_the_same_gradients(setup):
    gradients = []
    for recompute in (False, True):
        learner, lessons = setup(gradient_checkpointing=recompute)
        torch.manual_seed(0)
        sum(learner(lessons)).backward()
        gradients.append([p.grad for p in learner.parameters() if p.requires_grad])
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("length", [2, 10, 47, 200])
def test_masked_spans_restore_the_text(setup, length):
    prompter, tokens = setup()[0].atlas.prompter, list(range(1000, 1000 + length))
    question, target = mask_spans(tokens, prompter, Random(length))
    spans = {}
    for token in target:
        span = spans.setdefault(token, []) if token < 1000 else span  # noqa: F821
        span += [token] * (token >= 1000)
    assert [own for token in question for own in spans.get(token, [token])] == tokens
    assert list(spans) == [prompter.sentinel(n) for n in range(len(spans))]
    assert len(target) - len(spans) == max(1, round(0.15 * length))


@pytest.mark.parametrize("task", ["mlm", "lm", "section"])
def test_pretraining_never_retrieves_its_own_passage(setup, index, task):
    atlas = setup(passages=8)[0].atlas
    own = index.passages([0])[0]
    example = pretraining_example(
        task, Passage("other id", "other id", own.title, own.text, "Intro"), atlas.prompter, Random(0)
    )
    assert {hit.passage.id for hit in atlas.retrieve([example])[0]} == {f"p{n}" for n in range(1, 8)}
    assert own.text not in example.query
