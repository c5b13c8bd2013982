"""Export of a fitted model: displays, SQL, ONNX and scikit-learn estimators."""
