"""The bootstrap filter of the `particles` package, which needs NumPy 1 and so its own process.

Arguments: the model's name, the particle count, and a `.npy` file of observations.
"""

import json
import sys
import time

import numpy as np
import particles
from particles import collectors, distributions, state_space_models


class Growth(state_space_models.StateSpaceModel):
    def PX0(self):
        return distributions.Normal(0.0, 2.0)

    def PX(self, t, xp):
        return distributions.Normal(xp / 2 + 25 * xp / (1 + xp**2) + 8 * np.cos(1.2 * t), 10**0.5)

    def PY(self, t, xp, x):
        return distributions.Normal(x**2 / 20, 1.0)


def main():
    name, count, y = sys.argv[1], int(sys.argv[2]), np.load(sys.argv[3])
    model = Growth() if name == "growth" else state_space_models.StochVol(mu=0, rho=0.95, sigma=0.3)
    times = []
    for _ in range(4):  # The first run compiles its resampling with Numba.
        start = time.perf_counter()
        bootstrap = state_space_models.Bootstrap(ssm=model, data=y)
        smc = particles.SMC(fk=bootstrap, N=count, collect=[collectors.Moments()])
        smc.run()
        times.append(time.perf_counter() - start)
    print(json.dumps({"seconds": min(times), "loglik": smc.logLt}))


if __name__ == "__main__":
    main()
