"""Reads vector environments: Gymnasium's, Stable-Baselines3's and EnvPool's."""
