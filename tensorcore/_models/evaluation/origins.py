"""From the tensors of a plan back to those that transformers runs."""

from tensorcore._models.roles import ModelTensor, classify
from tensorcore._models.runner import Runner
from tensorcore._models.source import Source


def origins_of(source: Source, runner: Runner) -> dict[str, ModelTensor]:
    """By a plan's name. GGUF transposes matrices and reorders rows, which changes no block."""
    if source.translation is None:
        return {tensor.name: tensor for tensor in source.tensors}
    old_names, head = source.translation.sources, runner.network.get_output_embeddings()
    if runner.weight_of(head).name not in old_names.values():
        # GGUF leaves out a head that repeats the embedding, so the two share a format.
        own = runner.names[head]
        runner.stored[f"{own}.weight"] = runner.weight_of(runner.network.get_input_embeddings())
    by_name = {tensor.name: tensor for tensor in classify(source.model)}
    return {name: by_name[old] for name, old in old_names.items()}
