"""Tiny random models in the real architectures, with tokenizers that need no download."""

import string

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

WORDS = ["the", "of", "a", "is", "what", "cell", "sun", "water", "energy", "light", "gas", "iron", "acid"]
WORDS += ["question", "context", "answer", "title", "true", "false"]
CHARACTERS = string.ascii_letters + string.digits + ".,:?()'\"-/_>#[]+"


def t5_tokenizer():
    pieces = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), ("▁", -3.0)]
    pieces += [(f"▁{word}", -2.0) for word in WORDS if word != "a"] + [(c, -5.0) for c in CHARACTERS]
    pieces += [(f"<extra_id_{n}>", 0.0) for n in range(39, -1, -1)]
    return hf.T5Tokenizer(vocab=pieces, extra_ids=40)


def t5(folder, gated=True, seed=0):
    """`gated` is T5 v1.1 and Flan-T5, with an output head of its own; otherwise the first T5."""
    torch.manual_seed(seed)
    tokenizer = t5_tokenizer()
    config = hf.T5Config(
        vocab_size=len(tokenizer),
        d_model=32,
        d_kv=12,
        d_ff=48,
        num_layers=2,
        num_heads=3,
        relative_attention_num_buckets=8,
        relative_attention_max_distance=20,
        feed_forward_proj="gated-gelu" if gated else "relu",
        tie_word_embeddings=not gated,
        decoder_start_token_id=0,
    )
    model = hf.T5ForConditionalGeneration(config)
    with torch.no_grad():
        if gated:
            model.lm_head.weight = torch.nn.Parameter(torch.randn(len(tokenizer), 32) * 0.4)
            model.lm_head.weight[1] *= 3  # So that answers end at different lengths.
        for name, weight in model.named_parameters():
            if "layer_norm" in name:
                weight.uniform_(0.5, 1.5)
            elif "relative_attention_bias" in name or name.endswith(".q.weight"):
                weight.mul_(4)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def bert_tokenizer(window):
    lower = [c for c in CHARACTERS if not c.isupper()]
    pieces = dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *lower, *(f"##{c}" for c in lower)])
    return hf.BertTokenizer(vocab={piece: number for number, piece in enumerate(pieces)}, model_max_length=window)


SMALL = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}


def bert(folder, seed=0, window=128):
    """Laid out as Contriever is: a bare BERT without a pooler."""
    torch.manual_seed(seed)
    tokenizer = bert_tokenizer(window)
    config = hf.BertConfig(vocab_size=len(tokenizer), max_position_embeddings=window, initializer_range=0.2, **SMALL)
    hf.BertModel(config, add_pooling_layer=False).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def nli(folder, labels=("contradiction", "entailment", "neutral"), architecture="deberta"):
    torch.manual_seed(0)
    tokenizer = bert_tokenizer(96)
    shared = {"vocab_size": len(tokenizer), "id2label": dict(enumerate(labels)), "initializer_range": 0.3, **SMALL}
    if architecture == "deberta":
        config = hf.DebertaV2Config(
            relative_attention=True,
            share_att_key=True,
            pos_att_type=["p2c", "c2p"],
            position_buckets=16,
            position_biased_input=False,
            norm_rel_ebd="layer_norm",
            max_position_embeddings=96,
            pooler_hidden_size=24,
            **shared,
        )
    else:
        config = hf.BertConfig(**shared)
    hf.AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def chat_model(folder, seed=0):
    torch.manual_seed(seed)
    pieces = ["<end>", "<user>", "<bot>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({piece: number for number, piece in enumerate(pieces)}, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    backend.add_special_tokens(pieces[:3])
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<end>")
    tokenizer.chat_template = "<user>{{ messages[0].content }}<end><bot>"
    config = hf.LlamaConfig(vocab_size=len(pieces), eos_token_id=0, initializer_range=0.3, **SMALL)
    hf.LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def pdf(path, text, locked=False):
    drawing = f"BT /F 12 Tf 10 100 Td ({text}) Tj ET"
    lock = f"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O({'o' * 32})/U({'u' * 32})>>/ID[(a)(a)]" * locked
    path.write_text(
        "%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj 2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n"
        "3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 200 200]/Contents 4 0 R/Resources<</Font<</F<</Type/Font"
        f"/Subtype/Type1/BaseFont/Helvetica>>>>>>>>endobj\n4 0 obj<</Length {len(drawing)}>>stream\n"
        f"{drawing}\nendstream endobj\ntrailer<</Root 1 0 R{lock}>>"
    )
