"""Textbook laws in their own units. Each has its formula, and the range of each variable."""

import numpy as np
import pandas as pd

_CONSTANTS = {
    "G": 6.6743e-11, "c": 2.99792458e8, "h": 6.62607e-34, "k": 1.380649e-23, "e": 1.602177e-19,
    "eps": 8.854188e-12, "mu": 1.256637e-6, "R": 8.314463, "g": 9.80665, "sigma": 5.670374e-8,
}  # fmt: skip

# The search was tuned on these.
TUNED = {
    "gravity": ("G * m1 * m2 / r**2", "m1 1e22 1e24, m2 1e20 1e22, r 1e7 3e8"),
    "ideal gas": ("n * R * T / V", "n 0.2 10, T 100 1500, V 0.002 0.1"),
    "pendulum": ("2 * pi * sqrt(L / a)", "L 0.1 5, a 1 30"),
    "Poiseuille": (
        "pi * p * r**4 / (8 * eta * L)",
        "p 1e3 5e4, r 1e-3 6e-3, eta 1e-3 3e-2, L 1 20",
    ),
    "parallel resistors": ("a * b / (a + b)", "a 50 5000, b 20 2000"),
    "mechanical energy": ("m * v**2 / 2 + m * g * z", "m 1 50, v 1 30, z 1 50"),
    "Arrhenius": ("A * exp(-E / (R * T))", "A 1e8 5e9, E 2e3 2e4, T 250 1200"),
    "momentum": ("m * v / sqrt(1 - v**2 / c**2)", "m 1e-28 5e-27, v 6e7 2.9e8"),
    "projectile": ("v**2 * sin(2 * t) / a", "v 5 100, t 0 1.57, a 1.5 25"),
    "discharge": ("V * exp(-t / (r * C))", "V 1 30, t 0.02 1, r 1e3 1e4, C 2e-5 3e-4"),
    "Michaelis-Menten": ("v * s / (K + s)", "v 1e-6 5e-5, s 1e-4 2e-2, K 2e-4 5e-3"),
    "isothermal work": ("n * R * T * log(b / a)", "n 0.3 8, T 150 900, a 1e-3 2e-2, b 2e-3 0.1"),
    "distance": ("sqrt((a - b)**2 + (p - q)**2)", "a -50 50, b -50 50, p -50 50, q -50 50"),
    "van der Waals": ("R * T / (V - 4.27e-5) - 0.364 / V**2", "T 280 900, V 7e-5 1e-3"),
    "Planck": ("2 * h * f**3 / c**2 / (exp(h * f / (k * T)) - 1)", "f 3e13 1e15, T 2500 9000"),
    "Doppler": ("f * (343 + a) / (343 - b)", "f 100 4000, a 5 200, b 5 200"),
    "centre of mass": ("(m * x + n * z) / (m + n)", "m 1 40, n 1 40, x -5 5, z -5 5"),
    "impedance": ("sqrt(r**2 + (w * L)**2)", "r 10 500, w 100 3000, L 0.02 0.8"),
    "Lorentz force": (
        "q * (E + v * B * sin(t))",
        "q 1e-9 3e-8, E 20 900, v 50 2e3, B 0.1 3, t 0 3",
    ),
    "damped wave": ("A * exp(-b * t) * cos(3 * t)", "A 0.01 0.3, b 0.05 1, t 0 4"),
    "radiated heat": ("sigma * A * (T**4 - S**4)", "A 0.1 5, T 250 1000, S 200 800"),
    "Fermi": ("1 / (exp(E / (k * T)) + 1)", "E -3e-20 3e-20, T 100 1200"),
    "law of cosines": ("sqrt(a**2 + b**2 - 2 * a * b * cos(t))", "a 1 20, b 1 20, t 0.5 3.1"),
    "free fall": ("z + v * t - g * t**2 / 2", "z 2 100, v 1 40, t 0.2 6"),
}

# Written at the same time. No choice may be made by looking at results on these.
UNTUNED = {
    "Coulomb": ("a * b / (4 * pi * eps * r**2)", "a 1e-9 1e-7, b 1e-9 1e-7, r 0.02 0.8"),
    "Kepler": ("2 * pi * sqrt(a**3 / (G * M))", "a 3e10 1e12, M 4e29 2e31"),
    "molecular speed": ("sqrt(3 * k * T / m)", "T 50 2000, m 3e-27 2e-25"),
    "drag": ("rho * v**2 * C * A / 2", "rho 0.2 3, v 3 90, C 0.1 2, A 0.2 8"),
    "cantilever": ("F * L**3 / (3 * E * I)", "F 100 5e3, L 0.5 5, E 2e10 3e11, I 1e-6 3e-5"),
    "Dittus-Boelter": ("0.023 * Re**0.8 * Pr**0.4", "Re 1e4 1e6, Pr 0.6 100"),
    "Debye length": ("sqrt(eps * k * T / (n * e**2))", "T 1e3 1e5, n 1e15 1e17"),
    "wires": ("mu * a * b * L / (2 * pi * d)", "a 1 50, b 1 50, L 0.3 10, d 0.005 0.2"),
    "resonance": ("1 / (2 * pi * sqrt(L * C))", "L 1e-5 1e-3, C 1e-10 1e-8"),
    "Bernoulli": ("p + rho * v**2 / 2 + rho * g * z", "p 1e4 3e5, rho 500 2e3, v 1 25, z 1 30"),
    "voltage divider": ("V * b / (a + b)", "V 1 48, a 200 2e4, b 200 2e4"),
    "thin lens": ("1 / (1 / u + 1 / v)", "u 0.05 3, v 0.02 1"),
    "photoelectric effect": ("h * f - e * W", "f 8e14 5e15, W 1 6"),
    "Compton": ("w + 2.42631e-12 * (1 - cos(t))", "w 5e-13 2e-11, t 0 3.14"),
    "time dilation": ("t / sqrt(1 - v**2 / c**2)", "t 1e-7 5e-6, v 6e7 2.9e8"),
    "adding velocities": ("(u + v) / (1 + u * v / c**2)", "u 2e7 2.9e8, v 2e7 2.9e8"),
    "decay": ("N * exp(-log(2) * t / T)", "N 1e7 1e9, t 20 2e3, T 100 3e3"),
    "barometer": ("p * exp(-M * g * z / (R * T))", "p 3e4 2e5, M 0.01 0.06, z 1e3 3e4, T 180 400"),
    "charging": ("V * (1 - exp(-t / tau))", "V 1 30, t 1e-3 0.1, tau 3e-3 0.1"),
    "diode": ("I * (exp(e * V / (k * T)) - 1)", "I 1e-12 5e-11, V 0.005 0.12, T 240 420"),
    "Nernst": ("E - R * T * log(Q) / (n * 96485)", "E 0.02 0.3, T 250 400, Q 0.01 1e3, n 1 4"),
    "rocket": ("v * log(1 + f / m)", "v 800 5e3, f 1e3 1e5, m 500 2e4"),
    "Malus": ("I * cos(t)**2", "I 10 1e3, t 0 3.14"),
    "Bragg": ("2 * d * sin(t) / n", "d 5e-11 1e-9, t 0.1 1.57, n 1 6"),
    "incline": ("m * g * (sin(t) - f * cos(t))", "m 1 80, t 0 1.57, f 0.05 1"),
    "low-pass filter": (
        "V / sqrt(1 + (w * r * C)**2)",
        "V 1 20, w 200 2e4, r 200 3e3, C 1e-7 3e-6",
    ),
    "Carnot": ("Q * (1 - C / H)", "Q 1e3 1e5, C 100 400, H 400 1800"),
    "conduction": ("K * A * (H - C) / d", "K 0.05 2, A 1 30, H 290 420, C 230 330, d 0.02 0.5"),
    "Atwood": ("g * (a - b) / (a + b)", "a 0.2 10, b 0.2 10"),
    "Lennard-Jones": (
        "4 * E * ((3.4e-10 / r)**12 - (3.4e-10 / r)**6)",
        "E 5e-22 9e-21, r 3e-10 7e-10",
    ),
    "Gaussian": ("exp(-x**2 / (2 * s**2)) / (s * sqrt(2 * pi))", "x -6 6, s 0.7 5"),
    "interference": ("a + b + 2 * sqrt(a * b) * cos(t)", "a 1 50, b 1 50, t 0 6.28"),
    "loop's field": (
        "mu * I * r**2 / (2 * (r**2 + z**2)**1.5)",
        "I 0.5 20, r 0.03 0.6, z 0.02 0.6",
    ),
    "cooling": ("S + (T - S) * exp(-t / tau)", "S 250 320, T 320 600, t 30 3e3, tau 150 3e3"),
    "logistic growth": ("K / (1 + 20 * exp(-r * t))", "K 1e3 1e5, r 0.1 1.5, t 1 20"),
    "vis-viva": ("sqrt(G * M * (2 / r - 1 / a))", "M 1e24 5e25, r 4e6 3e7, a 1.6e7 1e8"),
}


def sample(name: str, n_rows: int, beyond: bool, seed: int = 0) -> tuple[pd.DataFrame, np.ndarray]:
    """Rows from the middle three fifths of each range, or rows `beyond` those in some variable.

    A range of positive numbers is on a logarithmic scale.
    """
    formula, variables = (TUNED | UNTUNED)[name]
    ranges = {own.split()[0]: list(map(float, own.split()[1:])) for own in variables.split(",")}
    shares = np.random.default_rng([seed, beyond]).random((10 * n_rows, len(ranges)))
    shares = shares[(abs(shares - 0.5) > 0.3).any(axis=1)] if beyond else 0.2 + 0.6 * shares
    X = pd.DataFrame(
        {
            name: low * (high / low) ** share if low > 0 else low + (high - low) * share
            for (name, (low, high)), share in zip(ranges.items(), shares[:n_rows].T)
        }
    )
    return X, eval(formula, vars(np) | _CONSTANTS | {name: X[name].to_numpy() for name in X})
