"""Files built in the layouts that ATLAS writes."""

import os
import pickle
from argparse import Namespace

import numpy as np
import pytest
import torch
from helpers import PAPERS
from transformers import AutoTokenizer, BertModel, T5ForConditionalGeneration

from indexing import Index
from ralm import Atlas, TextEncoder, UserError


def atlas_embed(bert, tokenizer, texts):
    def layer_norm(module, inputs, _):
        [x] = inputs
        return (
            module.weight * (x - x.mean(-1, keepdim=True)) / ((x**2).mean(-1, keepdim=True) + module.eps).sqrt()
            + module.bias
        )

    for module in bert.modules():
        if isinstance(module, torch.nn.LayerNorm):
            module.register_forward_hook(layer_norm)
    return torch.stack([bert(**tokenizer(text, return_tensors="pt"))[0][0].mean(0) for text in texts]).detach()


@pytest.fixture
def released(reader, encoder, tmp_path):
    def write(untied):
        t5 = T5ForConditionalGeneration.from_pretrained(reader)
        passage, query = (BertModel.from_pretrained(encoder, add_pooling_layer=False) for _ in range(2))
        for bert, shift in ((passage, 0.5), (query, -0.5 if untied else 0.5)):
            bert.embeddings.word_embeddings.weight.data += shift  # A mean that the two layer norms treat differently.
        parts = {
            "reader.module.": t5,
            "retriever.module.query_contriever.": query,
            "retriever.module.passage_contriever.": passage,
        }
        parts = parts if untied else {"reader.": t5, "retriever.contriever.": passage}
        weights = {prefix + name: value for prefix, part in parts.items() for name, value in part.state_dict().items()}
        weights[list(parts)[-1] + "embeddings.position_ids"] = torch.arange(128)[None]
        options = Namespace(reader_model_type=reader, retriever_model_path=encoder, device=torch.device("cpu"))
        torch.save({"model": weights, "opt": options, "step": 7, "optimizer": None}, tmp_path / "model.pth.tar")
        tokenizer = AutoTokenizer.from_pretrained(encoder)
        vectors = atlas_embed(passage, tokenizer, [f"{paper['title']} {paper['text']}" for paper in PAPERS])
        for shard in range(11):  # The last ones are empty, and "10" must not sort before "2".
            rows = slice(3 * shard, 3 * shard + 3)
            torch.save(vectors.T.half()[:, rows], tmp_path / f"embeddings.{shard}.pt")
            (tmp_path / f"passages.{shard}.pt").write_bytes(pickle.dumps(PAPERS[rows], pickle.HIGHEST_PROTOCOL))
        return t5, (vectors @ atlas_embed(query, tokenizer, ["sun"])[0]).numpy()

    return write


@pytest.mark.parametrize("untied", [False, True])
@pytest.mark.parametrize("names_its_model", [False, True])
def test_checkpoint_and_index(ralm, released, encoder, tmp_path, untied, names_its_model):
    t5, scores = released(untied)
    model, index = tmp_path / "model", tmp_path / "index"
    assert ralm("import", "checkpoint", tmp_path, "--out", model, "--json").json["retriever"] == (
        "untied" if untied else "tied"
    )
    assert (
        ralm("import", "index", tmp_path, "--out", index, *["--model", model] * names_its_model, "--json").json[
            "passages"
        ]
        == 8
    )
    atlas = Atlas.load(model, Index.open(index), dtype="fp32")
    assert torch.equal(atlas.network.lm_head.weight, t5.lm_head.weight)
    assert torch.equal(atlas.network.shared.weight, t5.shared.weight)
    assert atlas.prior is None
    [hits] = atlas.retriever.search(["sun"], 8)
    assert [hit.passage.id for hit in hits] == [f"p{row}" for row in np.argsort(-scores)]
    assert [hit.score for hit in hits] == pytest.approx(np.sort(scores)[::-1], abs=0.02)
    with pytest.raises(UserError, match="not the one"):
        Index.open(index).check_encoder(type(atlas.retriever).load(encoder).passage_encoder)
    assert (
        "did not make" in ralm("import", "index", tmp_path, "--out", tmp_path / "other", "--model", encoder, code=2).err
    )


def test_a_rough_index_still_knows_its_encoder(ralm, released, encoder, tmp_path, monkeypatch):
    released(False)
    ralm("import", "checkpoint", tmp_path, "--out", tmp_path / "model")
    ralm("import", "index", tmp_path, "--out", tmp_path / "index", "--type", "ivfpq")
    index = Index.open(tmp_path / "index")
    monkeypatch.setattr(index, "vectors", lambda rows: np.zeros((len(rows), 24)))
    assert index.made_by(TextEncoder.load(str(tmp_path / "model")))
    assert not index.made_by(TextEncoder.load(encoder))


def test_pickled_code_is_never_run(ralm, released, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    released(False)
    torch.save({"model": {}, "opt": MakesAFolder()}, tmp_path / "model.pth.tar")
    (tmp_path / "passages.0.pt").write_bytes(pickle.dumps([MakesAFolder()]))
    for kind in ("checkpoint", "index"):
        assert "mkdir" in ralm("import", kind, tmp_path, "--out", tmp_path / kind, code=2).err
    assert not (tmp_path / "ran").exists()
