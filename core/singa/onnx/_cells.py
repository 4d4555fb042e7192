"""How ONNX's recurrent operators correspond to our cells."""

OPERATOR_OF = {"lstm": "LSTM", "gru": "GRU", "tanh": "RNN", "relu": "RNN"}

GATE_ORDER = {"lstm": [0, 3, 1, 2], "gru": [1, 0, 2], "tanh": [0], "relu": [0]}
"""For each gate in ONNX's order, its index in our order."""
