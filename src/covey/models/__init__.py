"""The models of the two worked examples: ordinary users of the model interface."""
