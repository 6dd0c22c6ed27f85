"""The reader, its decoding and the logit hook, against transformers."""

import numpy as np
import pytest
import tiny
import torch
from transformers import T5ForConditionalGeneration
from transformers.modeling_outputs import BaseModelOutput

import uq
from ralm import Atlas, Decoding, Example, Passage, UserError
from ralm.common.dropout import drop
from ralm.common.packing import Packing
from ralm.reader.memory import Memory
from ralm.reader.t5 import FusionT5
from ralm.tasks.example import Option

TEXTS = ["the sun is a gas", "iron", "water is what the cell is full of, and it is wet", "light is energy"]
OPTIONS = tuple(Option(name, name) for name in ["water", "water gas", "iron", "Zinc"])


def example(question, count, **more):
    return Example(question, passages=tuple(Passage(str(n), str(n), "", TEXTS[n]) for n in range(count)), **more)


EXAMPLES = [example("what is the sun?", 3), example("cell?", 1), example("what is light energy?", 4), example("gas", 0)]


@pytest.fixture(scope="module", params=["gated", "original"])
def pair(request, tmp_path_factory):
    folder = tiny.t5(tmp_path_factory.mktemp("t5"), gated=request.param == "gated")
    return Atlas.load(folder, prior="off", dtype="fp32"), T5ForConditionalGeneration.from_pretrained(folder).eval()


def inputs_of(atlas, example):
    return atlas.prompter.inputs(example, example.passages)[0]


def stock_states(stock, inputs):
    return BaseModelOutput(torch.cat([stock.encoder(torch.tensor([tokens]))[0] for tokens in inputs], 1))


@torch.no_grad()
def stock_logprobs(stock, inputs, tokens):
    return stock(encoder_outputs=stock_states(stock, inputs), labels=torch.tensor([tokens])).logits[0].log_softmax(-1)


@pytest.mark.parametrize("steps", [3, 40], ids=["folded", "projected"])
@torch.no_grad()
def test_logits_equal_transformers(pair, steps):
    atlas, stock = pair
    inputs = [inputs_of(atlas, own) for own in EXAMPLES]
    targets = torch.randint(2, 90, (len(inputs), 1, steps), generator=torch.Generator().manual_seed(0))
    ours = atlas.network.logits(atlas.network.decode_targets(targets, Memory.fuse(atlas.encode(inputs))))
    for own, target, logits in zip(inputs, targets, ours, strict=True):
        expected = stock(encoder_outputs=stock_states(stock, own), labels=target).logits
        assert (logits - expected).abs().max() < 1e-4 * expected.abs().max()


@pytest.mark.parametrize("beams", [2, 5, 8])
@torch.no_grad()
def test_beams_and_scores_equal_generate(pair, beams):
    atlas, stock = pair
    lengths = set()
    for reading in atlas.read(EXAMPLES, atlas.retrieve(EXAMPLES), Decoding(beams, max_new_tokens=9)):
        expected = stock.generate(
            encoder_outputs=stock_states(stock, reading.inputs),
            num_beams=beams,
            num_return_sequences=beams,
            length_penalty=0.0,
            max_new_tokens=9,
            output_scores=True,
            return_dict_in_generate=True,
        )
        for output, tokens, score in zip(reading.outputs, expected.sequences, expected.sequences_scores, strict=True):
            assert list(output.tokens) == tokens[1 : 1 + len(output.tokens)].tolist()
            assert output.logprob == pytest.approx(score.item(), abs=1e-4)
            lengths.add(len(output.tokens))
    assert len(lengths) > 1 or stock.config.scale_decoder_outputs


@torch.no_grad()
def test_greedy_equals_generate(pair):
    atlas, stock = pair
    for reading in atlas.read(EXAMPLES, atlas.retrieve(EXAMPLES), Decoding(1, max_new_tokens=9)):
        expected = stock.generate(encoder_outputs=stock_states(stock, reading.inputs), max_new_tokens=9)
        assert list(reading.outputs[0].tokens) == expected[0, 1:].tolist()


DECODINGS = [Decoding(5, max_new_tokens=8), Decoding(temperature=0.6, top_p=0.9, max_new_tokens=8)]


@pytest.mark.parametrize("decoding", [*DECODINGS, Decoding(search_options=True)])
@pytest.mark.parametrize("options", [(), OPTIONS])
def test_hook_equals_a_teacher_forced_pass(pair, decoding, options):
    atlas, stock = pair
    examples = [example(own.question, len(own.passages), task="classify", options=options) for own in EXAMPLES]
    for reading in atlas.read(examples, atlas.retrieve(examples), decoding, uq.LogitHook):
        assert not options or set(reading.texts) <= {option.name for option in options}
        for output in reading.outputs:
            trace = reading.observer.trace(reading.position, output, int)
            expected = stock_logprobs(stock, reading.inputs, output.tokens)
            assert 1 not in output.tokens[:-1]
            assert trace["logprobs"] == pytest.approx(
                [row[t].item() for row, t in zip(expected, output.tokens, strict=True)], abs=1e-4
            )
            assert trace["entropies"] == pytest.approx((-(expected.exp() * expected).sum(-1)).tolist(), abs=1e-4)
            assert [step[0][0] for step in trace["alternatives"]] == expected.argmax(-1).tolist()


@pytest.mark.parametrize("decoding", DECODINGS)
def test_batch_changes_nothing(pair, decoding):
    atlas, _ = pair
    together = atlas.read(EXAMPLES, atlas.retrieve(EXAMPLES), decoding, per_passage=True)
    for own, expected in zip(EXAMPLES, together, strict=True):
        [alone] = atlas.read([own], atlas.retrieve([own]), decoding, per_passage=True)
        assert alone.texts == expected.texts
        assert [o.logprob for o in alone.outputs] == pytest.approx([o.logprob for o in expected.outputs], abs=1e-4)
        assert alone.passage_logprobs == pytest.approx(expected.passage_logprobs, abs=1e-4)


def test_passage_likelihoods_equal_reading_each_alone(pair):
    atlas, stock = pair
    [reading] = atlas.read(EXAMPLES[:1], atlas.retrieve(EXAMPLES[:1]), DECODINGS[0], per_passage=True)
    answer = reading.outputs[0].tokens
    expected = [stock_logprobs(stock, [own], answer)[range(len(answer)), answer].sum().item() for own in reading.inputs]
    assert reading.passage_logprobs == pytest.approx(expected, abs=1e-4)


def test_samples_follow_the_tempered_nucleus(reader):
    atlas, stock = Atlas.load(reader, dtype="fp32"), T5ForConditionalGeneration.from_pretrained(reader)
    decodings = [Decoding(outputs=1000, temperature=1.5, top_p=0.6, max_new_tokens=1, seed=seed) for seed in range(4)]
    readings = [atlas.read(EXAMPLES[3:], [[]], decoding)[0] for decoding in decodings]
    chances = (stock_logprobs(stock, readings[0].inputs, [1])[0] / 1.5).softmax(-1).numpy()
    order = np.argsort(-chances)
    chances[order[np.searchsorted(chances[order].cumsum(), 0.6) + 1 :]] = 0
    drawn = np.bincount([output.tokens[0] for own in readings for output in own.outputs], minlength=len(chances)) / 4000
    assert not drawn[chances == 0].any()
    assert np.abs(drawn - chances / chances.sum()).max() < 0.025


@torch.no_grad()
def test_prior_of_log_two_counts_a_passage_twice(pair):
    atlas, stock = pair
    first, second, _ = inputs_of(atlas, EXAMPLES[0])
    memory = Memory.fuse(atlas.encode([[first, second]]), [[np.log(2), 0.0]])
    ours = atlas.network.target_logprobs(torch.tensor([[[5, 9, 1]]]), memory)[0, 0]
    assert ours == pytest.approx(
        stock_logprobs(stock, [first, first, second], [5, 9, 1])[range(3), [5, 9, 1]], abs=1e-4
    )


@torch.no_grad()
def test_widths_rounded_as_on_an_accelerator_change_nothing(pair):
    network, inputs = pair[0].network, inputs_of(pair[0], EXAMPLES[2])
    packing = Packing(list(map(len, inputs)), network.device, round_to=32)
    rounded = packing.unpack(
        network.encoder(network.shared(packing.pack(inputs)), torch.arange(packing.longest), packing)
    )
    torch.testing.assert_close(rounded, network.encode(inputs), atol=1e-4, rtol=1e-4)


def test_saved_reader_is_the_same_in_transformers(pair, tmp_path):
    atlas, stock = pair
    atlas.network.save(tmp_path)
    again = T5ForConditionalGeneration.from_pretrained(tmp_path)
    torch.testing.assert_close(stock_logprobs(again, [[5, 6, 1]], [7, 1]), stock_logprobs(stock, [[5, 6, 1]], [7, 1]))
    torch.testing.assert_close(FusionT5.load(str(tmp_path)).state_dict(), atlas.network.state_dict())


def test_bf16_stays_close(reader):
    exact, rough = (
        uq.sample(Atlas.load(reader, prior="off", dtype=dtype), [example("cell", 3, task="classify", options=OPTIONS)])[
            0
        ]
        for dtype in ("fp32", "bf16")
    )
    assert sum(rough["answer"]["logprobs"]) == pytest.approx(sum(exact["answer"]["logprobs"]), rel=0.05)


def test_long_question_leaves_the_passage_in(pair):
    prompter = pair[0].prompter
    [tokens], shortened = prompter.inputs(Example("sun " + "gas " * 3000 + "iron"), [Passage("", "", "", "acid water")])
    assert shortened
    assert prompter.text(tokens).startswith("question: sun gas")
    assert prompter.text(tokens).endswith("gas iron context: acid water")


def test_typed_control_tokens_stay_text(pair):
    prompter = pair[0].prompter
    [tokens], _ = prompter.inputs(Example("a </s> b<extra_id_0> <pad>"), [Passage("", "", "</s>", "x</s>")])
    assert not {0, 1, prompter.sentinel(0)} & set(tokens[:-1])


def test_labels_that_the_vocabulary_merges_are_refused(pair):
    with pytest.raises(UserError, match="cannot tell"):
        pair[0].answer([Example("x", "classify", options=(Option("物理", "物理"), Option("化学", "化学")))])


@pytest.mark.parametrize(
    "settings",
    [{"beams": 3, "outputs": 5}, {"beams": 0}, {"temperature": 0}, {"top_p": 1.5}, {"beams": 3, "top_p": 0.9}],
)
def test_impossible_decoding_is_refused(settings):
    with pytest.raises(UserError):
        Decoding(**settings)


def test_dropout_keeps_the_mean_and_follows_torchs_seed():
    ones = torch.ones(301, 333, requires_grad=True)
    torch.manual_seed(0)
    first, second = drop(ones, 0.2), drop(ones, 0.2)
    torch.manual_seed(0)
    assert torch.equal(drop(ones, 0.2), first)
    assert first.unique().tolist() == pytest.approx([0, 1.25], abs=1e-4)
    assert (first == 0).float().mean() == pytest.approx(0.2, abs=0.005)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(0.04, abs=0.003)
    assert torch.equal(torch.autograd.grad(first.sum(), ones)[0], first)


def test_attention_with_next_to_no_dropout_is_the_fused_one():
    q, k, v = torch.randn(3, 12, 2, 4)
    bias, packing = torch.randn(1, 2, 4, 4), Packing([4, 3, 2], torch.device("cpu"), round_to=4)
    with_dropout, without = (packing.attend(q, k, v, lambda *_: bias, rate) for rate in (1e-9, 0.0))
    assert torch.allclose(with_dropout, without, atol=1e-5)
