"""Keras as one of pocl's frameworks."""

from pocl_learning.framework import Framework
from pocl_learning.keras import built_in, export, keras_file
from pocl_learning.keras.blueprint import KerasBlueprint
from pocl_learning.keras.trainer import KerasTrainer

KERAS = Framework(
    suffix=".keras",
    built_in=built_in.MODELS,
    blueprint=KerasBlueprint,
    draft_built_in=built_in.draft,
    draft_file=keras_file.draft,
    trainer=KerasTrainer,
    export=export.save,
    load_exported=export.load,
    exported_schema=export.read_schema,
)
