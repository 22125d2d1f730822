"""An ensemble of runs over the prior: can the model reach the data, and which parameters move it?"""
