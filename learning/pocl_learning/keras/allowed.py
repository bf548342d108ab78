"""What an architecture may hold. It comes from the ledger, so it is checked before Keras sees it.

Keras builds whichever class or function a configuration names. Nothing listed here runs code of
the author's choosing or opens a file.
"""

from typing import Any

from pocl_learning.errors import BadInput

MAX_DEPTH = 64
MAX_LAYERS = 2_000
MAX_TENSORS = 4_096
MAX_PARAMETERS = 500_000_000
MAX_ACTIVATIONS = 250_000_000
"""The values that all layers together put out for one record."""

_SPATIAL = """Conv{}D Conv{}DTranspose ConvLSTM{}D MaxPooling{}D AveragePooling{}D
    GlobalMaxPooling{}D GlobalAveragePooling{}D Cropping{}D UpSampling{}D ZeroPadding{}D
    SpatialDropout{}D"""
_LAYERS = """InputLayer Dense EinsumDense Embedding Identity Masking Activation ELU LeakyReLU PReLU
    ReLU Softmax DepthwiseConv1D DepthwiseConv2D SeparableConv1D SeparableConv2D
    RNN SimpleRNN GRU LSTM SimpleRNNCell GRUCell LSTMCell StackedRNNCells Bidirectional
    TimeDistributed Attention AdditiveAttention MultiHeadAttention GroupQueryAttention
    GroupedQueryAttention BatchNormalization GroupNormalization LayerNormalization RMSNormalization
    UnitNormalization Dropout AlphaDropout GaussianDropout GaussianNoise ActivityRegularization
    Flatten Permute RepeatVector Reshape Add Average Concatenate Dot Maximum Minimum Multiply
    Subtract Rescaling Normalization CategoryEncoding CenterCrop Resizing RandomBrightness
    RandomContrast RandomCrop RandomFlip RandomRotation RandomTranslation RandomZoom"""
_NAMES = {
    "keras": "Sequential",
    "keras.src.models.functional": "Functional",
    "keras.layers": _LAYERS + "".join(f" {_SPATIAL}".replace("{}", rank) for rank in "123"),
    "keras.initializers": """Constant GlorotNormal GlorotUniform HeNormal HeUniform Identity
        IdentityInitializer LecunNormal LecunUniform Ones Orthogonal OrthogonalInitializer
        RandomNormal RandomUniform TruncatedNormal VarianceScaling Zeros""",
    "keras.regularizers": "L1 L2 L1L2 OrthogonalRegularizer",
    "keras.constraints": "MaxNorm MinMaxNorm NonNeg UnitNorm",
    "keras.src.ops.core": "Cast",
    "keras.src.ops.nn": "Gelu LogSoftmax Relu Sigmoid Silu Softmax",
    "keras.src.ops.numpy": """Abs Absolute Add All Any Clip Concatenate Divide Equal Exp ExpandDims
        GetItem Isnan Log LogicalAnd LogicalOr Matmul Max Maximum Mean Min Minimum Multiply Negative
        NotEqual Reshape Sqrt Square Squeeze Stack Subtract Sum Take Tanh Transpose TrueDivide
        Where""",
}
_CLASSES = {(module, name) for module, names in _NAMES.items() for name in names.split()}
_VALUES = ("__keras_tensor__", "__tuple__", "__numpy__", "__tensor__", "__slice__", "__ellipsis__")
_ENTRY_KEYS = {
    "module", "class_name", "config", "registered_name", "build_config", "name", "inbound_nodes",
    "shared_object_id", "compile_config",
}  # fmt: skip
_DTYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")
_TOKENISE = (
    "turn the text into token numbers outside the model, save those as the data, and begin the "
    "model at its Embedding"
)
_SWITCHES = {
    "stateful": "it would carry one batch's state into the next",
    "unroll": "its graph would grow with the sequence",
    "sparse": "records are dense",
    "ragged": "records are dense",
    "compile_config": "a task sets its own loss and optimiser",
    "quantization_config": "quantised weights cannot be trained",
}


def check_architecture(architecture: Any) -> None:
    """Raise unless a Keras configuration names only allowed things, within the limits."""
    if not isinstance(architecture, dict) or "class_name" not in architecture:
        raise BadInput("it holds no Keras model")
    if architecture["class_name"] not in ("Sequential", "Functional"):
        raise BadInput(
            f"the model is a {architecture['class_name']!s:.80}, whose code pocl would have to "
            "run; build it with keras.Sequential or keras.Model(inputs, outputs)"
        )
    if _check(architecture, "the model", 0) > MAX_LAYERS:
        raise BadInput(f"the model has more than {MAX_LAYERS:,} layers; use fewer")


def _check(value: Any, place: str, depth: int) -> int:
    """Return how many layers the value holds. One that is called twice counts twice."""
    if depth > MAX_DEPTH:
        raise BadInput(f"{place} is nested more than {MAX_DEPTH} deep; flatten the model")
    if isinstance(value, list | tuple):
        return sum(_check(item, place, depth + 1) for item in value)
    if not isinstance(value, dict):
        return 0
    layers, calls = 0, value.get("inbound_nodes")
    if "class_name" in value:
        config = value.get("config")
        if isinstance(config, dict) and "name" in config:
            place = f"layer {config['name']!s:.80}"
        _check_class(value, place)
        layers = int(value.get("module") == "keras.layers" or calls is not None)
    for key, item in value.items():
        if key in _SWITCHES and item:
            raise BadInput(f"{place} sets {key}, but {_SWITCHES[key]}; switch it off")
        if key == "dtype" and item == "string":
            raise BadInput(f"{place} takes text; {_TOKENISE}")
        if key == "dtype" and item is not None and item not in _DTYPES:
            raise BadInput(f"{place} has the dtype {item!s:.80}; use float32")
        layers += _check(item, place, depth + 1)
    return layers * (max(len(calls), 1) if isinstance(calls, list) else 1)


def _check_class(entry: dict[str, Any], place: str) -> None:
    name, module = entry["class_name"], entry.get("module")
    if name in _VALUES and entry.keys() <= {"class_name", "config"}:
        return
    if name in ("TextVectorization", "StringLookup"):
        raise BadInput(f"{place} uses {name}, which takes text; {_TOKENISE}")
    if not (
        (str(module), str(name)) in _CLASSES
        and entry.get("registered_name") in (None, name)
        and isinstance(entry.get("config"), dict)
        and entry.keys() <= _ENTRY_KEYS
    ):
        what = f"the function {entry.get('config')}" if name == "function" else name
        raise BadInput(
            f"{place} uses {what!s:.80}, which is not among the parts that are known to run no "
            "code on a miner's machine; replace it with built-in Keras layers (see docs/models.md)"
        )
