"""The FlexSC testbed: builds guests, runs experiments on them and draws the figures."""
