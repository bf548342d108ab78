"""Keras as one of pocl's frameworks."""

from pocl_learning import backend
from pocl_learning.framework import Framework
from pocl_learning.keras import built_in, export, keras_file
from pocl_learning.keras.blueprint import KerasBlueprint
from pocl_learning.keras.model import Model
from pocl_learning.keras.trainer import KerasTrainer
from pocl_learning.training import Training


def _make_trainer(blueprint: KerasBlueprint, training: Training) -> KerasTrainer:
    model, loaded = Model(blueprint), backend.load()
    # Stacking makes a convolution a grouped one, which XLA runs very slowly on the CPU.
    if training.stack == 1 or loaded.name != "jax" or (model.convolves and loaded.is_on_cpu()):
        return KerasTrainer(model, training)
    from pocl_learning.keras.stacked_trainer import StackedTrainer

    return StackedTrainer(model, training)


KERAS = Framework(
    suffix=".keras",
    built_in=built_in.MODELS,
    blueprint=KerasBlueprint,
    draft_built_in=built_in.draft,
    draft_file=keras_file.draft,
    trainer=_make_trainer,
    export=export.save,
    load_exported=export.load,
    exported_schema=export.read_schema,
)
