"""Whisper as two ONNX files: the encoder, and one step of the decoder."""

from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import WhisperModel


class Encoder(nn.Module):
    """From a spectrogram to the keys and values of the sound, which every step of the decoder reads."""

    def __init__(self, whisper: nn.Module) -> None:
        super().__init__()
        self.encoder, self.layers = whisper.encoder, whisper.decoder.layers

    def forward(self, features: Tensor) -> list[Tensor]:
        sound = self.encoder(features).last_hidden_state
        attentions = [layer.encoder_attn for layer in self.layers]
        return [project(sound) for x in attentions for project in (x.k_proj, x.v_proj)]


class Step(nn.Module):
    """From a token to the logits of the next one, and to the token's own keys and values.

    The cache has a row for every position. Those from `position` on are hidden, so it can start empty.
    """

    def __init__(self, whisper: nn.Module) -> None:
        super().__init__()
        self.decoder = whisper.decoder

    def forward(
        self, token: Tensor, position: Tensor, sound: list[Tensor], cache: list[Tensor]
    ) -> list[Tensor]:
        x = self.decoder.embed_tokens(token) + self.decoder.embed_positions.weight[position]
        rows = torch.arange(-1, cache[0].shape[1])  # the token's own row goes before the cache
        visible, new = (rows < position)[:, None, None], []
        for index, layer in enumerate(self.decoder.layers):
            pair = slice(2 * index, 2 * index + 2)
            normal = layer.self_attn_layer_norm(x)
            new += [layer.self_attn.k_proj(normal), layer.self_attn.v_proj(normal)]
            keys, values = (torch.cat(parts, 1) for parts in zip(new[pair], cache[pair], strict=True))
            x = x + attend(layer.self_attn, normal, keys, values, visible)
            x = x + attend(layer.encoder_attn, layer.encoder_attn_layer_norm(x), *sound[pair])
            x = x + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(x))))
        return [self.decoder.layer_norm(x[:, 0]) @ self.decoder.embed_tokens.weight.T, *new]


def attend(
    attention: nn.Module, x: Tensor, keys: Tensor, values: Tensor, visible: Tensor | None = None
) -> Tensor:
    heads = (
        y.unflatten(2, (attention.num_heads, -1)).transpose(1, 2) for y in (attention.q_proj(x), keys, values)
    )
    mixed = nn.functional.scaled_dot_product_attention(*heads, attn_mask=visible)
    return attention.out_proj(mixed.transpose(1, 2).flatten(2))


def export(repository: str, encoder: Path, decoder: Path) -> None:
    whisper = WhisperModel.from_pretrained(repository)
    config = whisper.config
    names = [f"{kind}{index}" for index in range(config.decoder_layers) for kind in ("keys", "values")]
    sound, cache, new = ([f"{prefix}_{name}" for name in names] for prefix in ("sound", "cache", "new"))

    def rows(count: int) -> list[Tensor]:
        return [torch.zeros(1, count, config.d_model) for _ in names]

    def save(module: nn.Module, example: tuple, path: Path, inputs: list[str], outputs: list[str]) -> None:
        program = torch.onnx.export(
            module.eval(), example, input_names=inputs, output_names=outputs, verbose=False
        )
        program.save(path, external_data=False)

    features = torch.zeros(1, config.num_mel_bins, 2 * config.max_source_positions)
    save(Encoder(whisper), (features,), encoder, ["features"], sound)
    token, position = torch.tensor([[0]]), torch.tensor([[1]])
    example = (token, position, rows(config.max_source_positions), rows(config.max_target_positions))
    save(Step(whisper), example, decoder, ["token", "position", *sound, *cache], ["logits", *new])
