"""torch's nn.Transformer, with our vocabulary, batches of like length, and our beam search."""

import math
from itertools import count

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from xlnet_ref.decoding.beams import BeamOptions, Goal, beam_search
from xlnet_ref.decoding.constraints import Constraints
from xlnet_ref.text.layout import pad_right
from xlnet_ref.training.data.batches import Epochs

WIDTH, HEADS, LAYERS, INNER = 128, 4, 2, 200  # as many parameters as mini has
LONGEST = 256
BATCH = 256  # of sources to translate; 64 and 128 are slower
# On the validation set, twice this rate was worse after four minutes.
RECIPE = {"batch_size": 64, "learning_rate": 3e-3, "label_smoothing": 0.1, "weight_decay": 0.01}


class Peer(nn.Module):
    def __init__(self, tokenizer, dropout=0.1):
        super().__init__()
        self.tokenizer, self.pad, self.end = tokenizer, tokenizer.pad_id, tokenizer.sep_id
        self.embedding = nn.Embedding(len(tokenizer), WIDTH)  # of both languages, and the output
        nn.init.normal_(self.embedding.weight, std=WIDTH**-0.5)
        self.dropout = nn.Dropout(dropout)
        self.transformer = nn.Transformer(
            WIDTH, HEADS, LAYERS, LAYERS, INNER, dropout, batch_first=True, norm_first=True
        )
        angle = torch.arange(LONGEST)[:, None] * 1e-4 ** (torch.arange(0, WIDTH, 2) / WIDTH)
        self.positions = torch.cat([angle.sin(), angle.cos()], dim=1)

    def ids(self, text):
        return [*self.tokenizer.ids(text), self.end]

    def embed(self, token_BT, start=0):
        position_TD = self.positions[start : start + token_BT.shape[1]]
        return self.dropout(self.embedding(token_BT) * math.sqrt(WIDTH) + position_TD)

    def encode(self, sources):
        source_BS = torch.from_numpy(pad_right(sources, self.pad))
        padding_BS = source_BS == self.pad
        encoder = self.transformer.encoder
        return encoder(self.embed(source_BS), src_key_padding_mask=padding_BS), padding_BS

    def states(self, sources, before_BT):
        memory_BSD, padding_BS = self.encode(sources)
        causal_TT = nn.Transformer.generate_square_subsequent_mask(before_BT.shape[1])
        masks = {"tgt_mask": causal_TT, "memory_key_padding_mask": padding_BS}
        return self.transformer.decoder(self.embed(before_BT), memory_BSD, **masks)

    def loss(self, sources, targets, smoothing):
        label_BT = torch.from_numpy(pad_right(targets, self.pad))
        h_BTD = self.states(sources, functional.pad(label_BT[:, :-1], (1, 0), value=self.end))
        real_BT = label_BT != self.pad
        logits_NV = h_BTD[real_BT] @ self.embedding.weight.T
        return functional.cross_entropy(logits_NV, label_BT[real_BT], label_smoothing=smoothing)

    def fit(self, pairs, progress, batch_size, learning_rate, label_smoothing, weight_decay):
        """`progress()` runs from 0 to 1, and the rate follows it. Gives the number of epochs."""
        sources, targets = ([self.ids(text) for text in side] for side in zip(*pairs, strict=True))
        length_N = np.array([len(a) + 3 * len(b) for a, b in zip(sources, targets, strict=True)])
        epochs = Epochs(length_N, batch_size, 0)
        groups = [
            {
                "params": [p for p in self.parameters() if (p.ndim > 1) == decays],
                "weight_decay": weight_decay * decays,
            }
            for decays in (True, False)
        ]
        optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)
        for step in count():
            if (done := progress()) >= 1:
                return step * batch_size / len(pairs)
            for group in optimizer.param_groups:
                group["lr"] = learning_rate * min(done / 0.1, (1 - done) / 0.9)
            rows = epochs.at(step)
            optimizer.zero_grad()
            self.loss(
                [sources[n] for n in rows], [targets[n] for n in rows], label_smoothing
            ).backward()
            nn.utils.clip_grad_norm_(self.parameters(), 1.0)
            optimizer.step()

    @torch.inference_mode()
    def translate(self, texts, num_beams):
        self.eval()
        sources, found = [self.ids(text) for text in texts], {}
        allowed_V = np.ones(len(self.tokenizer), bool)
        allowed_V[[*self.tokenizer.special_ids - {self.end}]] = False
        rules = lambda token_BL: token_BL[:, -1] == self.end, Constraints(lambda _: allowed_V)
        order = sorted(range(len(texts)), key=lambda n: len(sources[n]))
        for start in range(0, len(order), BATCH):
            rows = order[start : start + BATCH]
            decoder = Decoder(self, [sources[n] for n in rows])
            best = beam_search(
                decoder, Goal(np.full(len(rows), 100), *rules), BeamOptions(num_beams=num_beams)
            )
            found |= {
                n: self.tokenizer.decode(x[0].tokens) for n, x in zip(rows, best, strict=True)
            }
        return [found[n] for n in range(len(texts))]


def by_head(attention, x_BTD, part):
    """Queries, keys or values, as `part` is 0, 1 or 2."""
    weight, bias = attention.in_proj_weight.chunk(3)[part], attention.in_proj_bias.chunk(3)[part]
    return functional.linear(x_BTD, weight, bias).unflatten(2, (HEADS, -1)).transpose(1, 2)


def attend(attention, x_B1D, keys, values, visible=None):
    query = by_head(attention, x_B1D, 0)
    mixed = functional.scaled_dot_product_attention(query, keys, values, visible)
    return attention.out_proj(mixed.transpose(1, 2).flatten(2))


class Decoder:
    """nn.Transformer has no cache, so this runs its layers with one."""

    def __init__(self, peer, sources):
        self.peer, self.layers = peer, peer.transformer.decoder.layers
        memory_BSD, padding_BS = peer.encode(sources)
        self.visible, self.step = ~padding_BS[:, None, None], 0
        self.token_B1 = torch.full((len(sources), 1), peer.end)
        self.source = [
            [by_head(x.multihead_attn, memory_BSD, n) for n in (1, 2)] for x in self.layers
        ]
        self.target = [[x[:, :, :0] for x in pair] for pair in self.source]

    def next_best(self, allowed_V, count):
        x_B1D = self.peer.embed(self.token_B1, self.step)
        for layer, source, target in zip(self.layers, self.source, self.target, strict=True):
            normed = layer.norm1(x_B1D)
            for n in (0, 1):
                target[n] = torch.cat([target[n], by_head(layer.self_attn, normed, n + 1)], dim=2)
            x_B1D = x_B1D + attend(layer.self_attn, normed, *target)
            x_B1D = x_B1D + attend(layer.multihead_attn, layer.norm2(x_B1D), *source, self.visible)
            x_B1D = x_B1D + layer.linear2(layer.activation(layer.linear1(layer.norm3(x_B1D))))
        h_BD = self.peer.transformer.decoder.norm(x_B1D[:, 0])
        log_p_BV = (h_BD @ self.peer.embedding.weight.T).log_softmax(1)
        log_p_BV[:, np.flatnonzero(~allowed_V)] = -math.inf
        yield [x.numpy() for x in log_p_BV.topk(count)]

    def advance(self, parent_B, token_B):
        rows = torch.from_numpy(parent_B.copy())
        self.source, self.target = (
            [[x[rows] for x in pair] for pair in cache] for cache in (self.source, self.target)
        )
        self.visible, self.step = self.visible[rows], self.step + 1
        self.token_B1 = torch.from_numpy(token_B.copy())[:, None]


def train_peer(tokenizer, pairs, progress, out):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    peer = Peer(tokenizer)
    epochs = peer.fit(pairs, lambda: progress.value, **RECIPE)
    torch.save({"weights": peer.state_dict(), "epochs": epochs}, out / "peer.pt")
