"""A model computed from its spec, one token and head at a time, in float64.

It shares no code with the lowering or the ops, and follows the formulas in docs/models.md.
"""

import math

import numpy as np

from edgellm.spec import ConvSpec, DeltaSpec


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


_FUNCTIONS = {
    "silu": lambda x: x * _sigmoid(x),
    "gelu": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "quick_gelu": lambda x: x * _sigmoid(1.702 * x),
    "relu": lambda x: np.maximum(x, 0),
    "relu2": lambda x: np.maximum(x, 0) ** 2,
    "sigmoid": _sigmoid,
    "softplus": lambda x: np.log1p(np.exp(x)),
}


def naive_score(model, parts, mask="causal"):
    """The final-normed hidden rows and the logits of a state and its questions, in one pass."""
    return _Pass(model, parts, mask).run()


def naive_logits(model, tokens):
    return naive_score(model, [tokens])[1]


class _Pass:
    def __init__(self, model, parts, mask):
        self.spec, self.set_mask = model.spec, mask == "set"
        self.weights = {name: model.tensor(name).astype(np.float64) for name in model.tensors}
        self.tokens = [token for part in parts for token in part]
        self.part = [number for number, part in enumerate(parts) for _ in part]
        self.rows = range(len(self.tokens))
        # The rows that lead up to each row, itself last. Their count gives its position.
        self.history = [
            [j for j in range(i + 1) if self.set_mask or self.part[j] in (0, self.part[i])]
            for i in self.rows
        ]
        self.position = [len(history) - 1 for history in self.history]
        self.prefix, self.index, self.caches = "", 0, {}

    def run(self):
        spec, embedding = self.spec, self.weights["embed.weight"]
        xs = [embedding[token] * spec.embed_scale for token in self.tokens]
        if spec.learned_positions:
            xs = xs + self.weights["position_embed.weight"][self.position]
        xs = first = [self.norm("embed_norm", spec.embed_norm, x) for x in xs]
        for index, layer in enumerate(spec.layers):
            self.prefix = f"layers.{index if layer.weights_from is None else layer.weights_from}."
            mixer = {ConvSpec: self.convolve, DeltaSpec: self.recur}.get(
                type(layer.mixer), self.attend
            )
            self.index, before = index, xs
            for half, block, part in (("mixer", mixer, layer.mixer), ("ffn", self.ffn, layer.ffn)):
                inputs = before if layer.parallel else xs
                early, late = (None, layer.norm) if layer.norm_after else (layer.norm, None)
                hs = block(part, [self.norm(f"{half}_norm", early, x) for x in inputs])
                hs = [self.norm(f"{half}_post_norm", layer.post_norm, h) for h in hs]
                xs = [x + layer.residual_scale * h for x, h in zip(xs, hs, strict=True)]
                xs = [self.norm(f"{half}_norm", late, x) for x in xs]
            if layer.side:
                xs = [xs[i] + self.side(layer.side, xs[i], first[i], i) for i in self.rows]
            if layer.scaled_output:
                xs = [x * self.tensor("output_scale") for x in xs]
        self.prefix = ""
        hidden = np.array([self.norm("final_norm", spec.final_norm, x) for x in xs])
        logits = hidden @ self.weights.get("head.weight", embedding).T * spec.logit_scale
        return hidden, _capped(logits, spec.logit_softcap)

    def tensor(self, name):
        return self.weights[self.prefix + name]

    def bias(self, name):
        return self.weights.get(f"{self.prefix}{name}.bias", 0)

    def linear(self, name, x):
        return self.tensor(f"{name}.weight") @ x + self.bias(name)

    def norm(self, name, spec, x):
        if spec is None:
            return x
        if spec.kind == "layer":
            x = x - x.mean()
        weight = self.tensor(f"{name}.weight") + (1 if spec.unit_offset else 0)
        return x / math.sqrt(x @ x / len(x) + spec.eps) * weight + self.bias(name)

    def ffn(self, spec, hs):
        def one(h):
            function, up = _FUNCTIONS[spec.activation], self.linear("ffn.up", h)
            inner = function(self.linear("ffn.gate", h)) * up if spec.gated else function(up)
            return self.linear("ffn.down", inner)

        return [one(h) for h in hs]

    def convolve(self, spec, hs):
        b, c, x = zip(*(np.split(self.linear("conv.in", h), 3) for h in hs), strict=True)
        taps, outs = self.tensor("conv.filter.weight"), []
        for i in self.rows:
            recent = self.history[i][::-1][: spec.taps]
            total = sum(taps[:, -1 - age] * b[j] * x[j] for age, j in enumerate(recent))
            outs.append(self.linear("conv.out", c[i] * (total + self.bias("conv.filter"))))
        return outs

    def side(self, spec, x, embedded, i):
        projected = self.linear("side.project", embedded) / math.sqrt(len(x))
        own = self.tensor("side.embed.weight")[self.tokens[i]] * math.sqrt(spec.width)
        side = (self.norm("side.norm", spec.norm, projected) + own) / math.sqrt(2)
        gated = _FUNCTIONS[spec.activation](self.linear("side.gate", x)) * side
        return self.norm("side.post_norm", spec.norm, self.linear("side.out", gated))

    def recur(self, spec, hs):
        signals, taps = (
            [self.linear("delta.qkv", h) for h in hs],
            self.tensor("delta.filter.weight"),
        )
        states, outs, k_width = {}, [], spec.n_key_heads * spec.key_dim
        for i, h in enumerate(hs):
            recent = self.history[i][::-1]
            mixed = sum(taps[:, -1 - age] * signals[j] for age, j in enumerate(recent[: spec.taps]))
            qs, ks, vs = np.split(_FUNCTIONS[spec.activation](mixed), [k_width, 2 * k_width])
            steps = _FUNCTIONS["softplus"](self.linear("delta.step", h))
            decays = np.exp(-np.exp(self.tensor("delta.log_rate")) * steps)
            betas, heads = _sigmoid(self.linear("delta.beta", h)), []
            for head, v in enumerate(np.split(vs, spec.n_heads)):
                shared = head * spec.n_key_heads // spec.n_heads
                q, k = (np.split(x, spec.n_key_heads)[shared] for x in (qs, ks))
                q, k = (x / math.sqrt(x @ x + 1e-6) for x in (q, k))
                old = states[recent[1], head] if recent[1:] else np.zeros((len(v), len(k)))
                erased = decays[head] * old @ (np.eye(len(k)) - betas[head] * np.outer(k, k))
                states[i, head] = erased + betas[head] * np.outer(v, k)
                read = states[i, head] @ q / math.sqrt(len(q))
                heads.append(self.norm("delta.norm", spec.norm, read))
            gates = _FUNCTIONS["silu"](self.linear("delta.gate", h))
            outs.append(self.linear("delta.out", np.concatenate(heads) * gates))
        return outs

    def attend(self, spec, hs):
        qs, ks, vs = zip(*(self.heads(spec, h, i) for i, h in enumerate(hs)), strict=True)
        self.caches[self.index] = ks, vs
        ks, vs = self.caches[self.index if spec.cache_from is None else spec.cache_from]
        index_keys = [self.index_key(spec.indexer, h, i) for i, h in enumerate(hs) if spec.indexer]
        outs = []
        for i in self.rows:
            masks = {j: self.mask(spec, i, j) for j in self.rows}
            masks = {j: value for j, value in masks.items() if value > -math.inf}
            if spec.indexer:
                masks = {j: masks[j] for j in self.best(spec, hs[i], i, index_keys, masks)}
            heads = []
            for head in range(spec.n_heads):
                k_head, v_head = (head * len(x[i]) // spec.n_heads for x in (ks, vs))
                total = math.exp(self.tensor("attn.sink_logits")[head]) if spec.sink_logits else 0
                mixed = np.zeros(len(vs[i][0]))
                for j, mask in masks.items():
                    score = qs[i][head] @ ks[j][k_head] * (spec.scale or spec.head_dim**-0.5)
                    distance = abs(self.position[i] - self.position[j])
                    score = _capped(score, spec.softcap) + mask - _slope(spec, head) * distance
                    total += math.exp(score)
                    mixed += math.exp(score) * vs[j][v_head]
                heads.append(mixed / total if masks else mixed)
            if spec.gate:
                gates = _FUNCTIONS[spec.gate](self.linear("attn.gate", hs[i]))
                heads = np.multiply(heads, gates.reshape(spec.n_heads, -1))
            outs.append(self.linear("attn.out", np.concatenate(heads)))
        return outs

    def mask(self, spec, i, j):
        if self.set_mask and not (spec.window and spec.causal):
            allowed = self.part[i] == 0 or self.part[j] in (0, self.part[i])
        else:
            allowed = j in self.history[i]
        query, key = self.position[i], self.position[j]
        if not allowed or abs(query - key) >= (spec.window or math.inf):
            return -math.inf
        return self.tensor("attn.mask")[query, key] if spec.mask_size else 0

    def query_input(self, spec, h):
        if not (spec.latent and spec.latent.q_rank):
            return h
        return self.norm("attn.q_latent_norm", spec.latent.norm, self.linear("attn.q_down", h))

    def heads(self, spec, h, i):
        qs = np.split(self.linear("attn.q", self.query_input(spec, h)), spec.n_heads)
        plain = 0  # how many leading dimensions of a head never rotate
        if latent := spec.latent:
            plain = spec.head_dim - latent.rope_dim
            compressed, shared = np.split(self.linear("attn.kv_down", h), [latent.kv_rank])
            compressed = self.norm("attn.kv_latent_norm", latent.norm, compressed)
            ups = np.split(self.linear("attn.kv_up", compressed), spec.n_heads)
            ks, vs = [np.append(up[:plain], shared) for up in ups], [up[plain:] for up in ups]
        elif spec.cache_from is not None:
            ks = vs = []
        else:
            ks = np.split(self.linear("attn.k", h), spec.n_kv_heads)
            vs = np.split(self.linear("attn.v", h), spec.n_v_heads or spec.n_kv_heads)
            vs = [self.norm("attn.v_norm", spec.v_norm, v) for v in vs]

        def placed(name, x):
            x = x if spec.qk_norm_after_rope else self.norm(name, spec.qk_norm, x)
            x = np.append(x[:plain], _rotated(x[plain:], spec.rope, self.position[i]))
            return self.norm(name, spec.qk_norm, x) if spec.qk_norm_after_rope else x

        return [placed("attn.q_norm", q) for q in qs], [placed("attn.k_norm", k) for k in ks], vs

    def index_key(self, indexer, h, i):
        key = self.norm("attn.index_k_norm", indexer.key_norm, self.linear("attn.index_k", h))
        return _rotated(key, indexer.rope, self.position[i])

    def best(self, spec, h, i, keys, masks):
        indexer = spec.indexer
        qs = np.split(self.linear("attn.index_q", self.query_input(spec, h)), indexer.n_heads)
        qs = np.array([_rotated(q, indexer.rope, self.position[i]) for q in qs])
        weights = self.linear("attn.index_weights", h) / math.sqrt(qs.size)
        scores = {j: weights @ np.maximum(qs @ keys[j], 0) + mask for j, mask in masks.items()}
        return sorted(scores, key=lambda j: (-scores[j], j))[: indexer.top_k]


def _capped(x, cap):
    return cap * np.tanh(x / cap) if cap else x


def _slope(spec, head):
    if spec.alibi_max_bias is None:
        return 0
    n, b = 2 ** math.floor(math.log2(spec.n_heads)), spec.alibi_max_bias
    return 2 ** (-b * (head + 1) / n if head < n else -(b / 2) * (2 * (head - n) + 1) / n)


def _rotated(x, rope, position):
    if rope is None:
        return x
    out, dims = x.copy(), rope.dims or len(x)
    for pair in range(dims // 2):
        a, b = (2 * pair, 2 * pair + 1) if rope.interleaved else (pair, pair + dims // 2)
        angle = position * _frequency(rope, pair, dims)
        rotated = complex(x[a], x[b]) * complex(math.cos(angle), math.sin(angle)) * rope.gain
        out[a], out[b] = rotated.real, rotated.imag
    return out


def _frequency(rope, pair, dims):
    frequency = rope.base ** (-2 * pair / dims) / (rope.divisors[pair] if rope.divisors else 1)
    scaling = rope.scaling
    if scaling is None:
        return frequency
    stretched = frequency / scaling.factor
    if scaling.kind == "linear":
        return stretched
    if scaling.kind == "llama3":
        turns = scaling.original_context * frequency / math.tau
        ramp = [scaling.low_freq_factor, scaling.high_freq_factor]
        return np.interp(turns, ramp, [stretched, frequency])
    fast, slow = (
        dims / 2 * math.log(scaling.original_context / (math.tau * turns)) / math.log(rope.base)
        for turns in (scaling.beta_fast, scaling.beta_slow)
    )
    if scaling.truncate:
        fast, slow = math.floor(fast), math.ceil(slow)
    return np.interp(pair, [max(fast, 0), min(slow, dims - 1)], [frequency, stretched])
