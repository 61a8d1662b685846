"""The shape of a transformer: an entry of the catalogue, and `job.model`."""

from pydantic import Field

from railwright.cluster.fields import Count, Name, Whole
from railwright.cluster.hardware import Part

_WIDEST = 1 << 24


class Model(Part):
    title: Name | None = None
    layers: Count = Field(le=4096)
    hidden: Count = Field(le=_WIDEST)
    heads: Count = Field(le=_WIDEST)
    given_kv_heads: Count | None = Field(None, alias="kv_heads", le=_WIDEST)
    """The default is `heads`."""
    given_head_dim: Count | None = Field(None, alias="head_dim", le=_WIDEST)
    """The default is hidden / heads."""
    given_ffn: Count | None = Field(None, alias="ffn", le=_WIDEST)
    """The width of the MLP, or of one expert. The default is 4 x hidden."""
    vocab: Count = Field(51200, le=_WIDEST)
    gated_mlp: bool = False
    """Three matrices, as in SwiGLU, and not two."""
    tied_embeddings: bool | None = None
    """Whether the output layer reuses the embedding. The default is true unless the MLP is gated."""
    experts: Whole = Field(0, le=65536)
    top_k: Whole = 0
    shared_ffn: Whole = Field(0, le=_WIDEST)
    """The width of the experts that every token passes through, together."""
    dense_layers: Whole = 0
    """The first layers of a model with experts, which have a plain MLP."""
    dense_ffn: Count | None = Field(None, le=_WIDEST)
    """The width of that MLP."""
    kv_rank: Whole = Field(0, le=_WIDEST)
    """For latent attention, the width that keys and values are compressed to."""
    q_rank: Whole = Field(0, le=_WIDEST)
    """The same for queries."""
    rope_dim: Whole = Field(0, le=_WIDEST)
    """What latent attention adds to each query and key for its position."""

    @property
    def name(self) -> str:
        return self.title or self.preset or f"{self.layers} layers of {self.hidden:,}"

    @property
    def kv_heads(self) -> int:
        return self.given_kv_heads or self.heads

    @property
    def head_dim(self) -> int:
        return self.given_head_dim or max(1, self.hidden // self.heads)

    @property
    def ffn(self) -> int:
        return self.given_ffn or 4 * self.hidden

    @property
    def is_tied(self) -> bool:
        return not self.gated_mlp if self.tied_embeddings is None else self.tied_embeddings

    @property
    def expert_layers(self) -> int:
        return self.layers - self.dense_layers if self.experts > 1 else 0
