"""Ordinary calls into libraries that know nothing of autotape. Each maps an array to a scalar.

`CASES[name]` is the function, a point, and the packages to adopt besides this module.
"""

import numpy as np

CASES = {}


def case(packages, *start):
    def register(f):
        CASES[f.__name__] = (f, np.array(start, dtype=float), packages.split())
        return f

    return register


VOLLIB = "py_vollib vollib py_lets_be_rational lets_be_rational cody_special piecewise_rational"
ZENITH, AZIMUTH = np.array([60.0, 35.0, 50.0]), np.array([110.0, 170.0, 240.0])
OBS = np.cumsum(np.random.default_rng(0).normal(size=12))


@case("pvlib", 30.0, 175.0)
def pvlib_poa(x):  # tilt, azimuth
    from pvlib import irradiance

    dni, ghi, dhi = np.array([600.0, 850, 700]), np.array([400.0, 800, 550]), np.full(3, 100.0)
    out = irradiance.get_total_irradiance(x[0], x[1], ZENITH, AZIMUTH, dni, ghi, dhi)
    return out["poa_global"].sum()


@case("pvlib", 30.0, 175.0)
def pvlib_perez(x):  # tilt, azimuth
    from pvlib import irradiance

    dni, dhi, airmass = np.array([600.0, 850, 700]), np.full(3, 100.0), np.array([2.0, 1.2, 1.5])
    return irradiance.perez(x[0], x[1], dhi, dni, 1367.0, ZENITH, AZIMUTH, airmass).sum()


@case("pvlib", 6.0, 1.0, 0.3, 3.0, 1.6)
def pvlib_singlediode(x):  # IL, I0 (nA), Rs, Rsh (100 ohm), nNsVth
    from pvlib import pvsystem

    return pvsystem.singlediode(x[0], x[1] * 1e-9, x[2], x[3] * 100, x[4])["p_mp"]


@case("pvlib", 6.0, 1.0, 0.3, 3.0, 1.6)
def pvlib_i_from_v(x):
    from pvlib import pvsystem

    v = np.array([0.0, 20.0, 30.0])
    return pvsystem.i_from_v(v, x[0], x[1] * 1e-9, x[2], x[3] * 100, x[4]).sum()


@case("filterpy", 0.5, 1.5)
def filterpy_kf(x):  # process and measurement variance
    from filterpy.kalman import KalmanFilter

    kf = KalmanFilter(2, 1)
    kf.F, kf.H = np.array([[1.0, 1], [0, 1]]), np.array([[1.0, 0]])
    kf.Q, kf.R = x[0] * np.eye(2), x[1] * np.eye(1)
    total = 0.0
    for z in OBS:
        kf.predict()
        kf.update(z)
        total = total + kf.log_likelihood
    return total


@case("filterpy", 0.5, 1.5)
def filterpy_ukf(x):
    from filterpy.kalman import MerweScaledSigmaPoints, UnscentedKalmanFilter

    F = np.array([[1.0, 1], [0, 1]])
    points = MerweScaledSigmaPoints(2, alpha=0.5, beta=2.0, kappa=1.0)
    kf = UnscentedKalmanFilter(2, 1, 1.0, lambda s: s[:1], lambda s, dt: F @ s, points)
    kf.Q, kf.R = x[0] * np.eye(2), x[1] * np.eye(1)
    for z in OBS:
        kf.predict()
        kf.update(np.array([z]))
    return kf.x[0]


@case("tmm", 100.0, 60.0)
def tmm_thickness(x):  # layer thicknesses, nm
    import tmm

    return tmm.coh_tmm("s", [1, 1.38, 2.1 + 0.01j, 1.5], [np.inf, x[0], x[1], np.inf], 0.2, 550)[
        "R"
    ]


@case("tmm", 1.38, 2.1)
def tmm_index(x):  # layer indices
    import tmm

    return tmm.coh_tmm("p", [1, x[0], x[1], 1.5], [np.inf, 100, 60, np.inf], 0.2, 550)["R"]


@case("fluids", 1.0, 1.0)
def fluids_friction(x):  # Re / 1e5, relative roughness / 1e-4
    import fluids

    return fluids.friction_factor(Re=x[0] * 1e5, eD=x[1] * 1e-4)


@case("fluids", 2.0, 0.05)
def fluids_dp(x):  # mass flow, diameter
    import fluids

    return fluids.one_phase_dP(m=x[0], rho=1000.0, mu=1e-3, D=x[1], roughness=1e-5, L=10.0)


@case("colour", 0.2, 0.12, 0.05)
def colour_lab(x):  # XYZ
    import colour

    return colour.XYZ_to_Lab(x).sum()


@case("colour", 50.0, 20.0, -10.0)
def colour_delta_e(x):  # Lab
    import colour

    return colour.delta_E(x, np.array([55.0, 15.0, -20.0]), method="CIE 2000")


@case(VOLLIB, 100.0, 0.5, 0.02, 0.2)
def vollib_price(x):  # spot, time, rate, volatility
    from py_vollib.black_scholes import black_scholes

    return black_scholes("c", x[0], 95.0, x[1], x[2], x[3])


@case(VOLLIB, 9.0, 100.0)
def vollib_implied(x):  # price, spot
    from py_vollib.black_scholes.implied_volatility import implied_volatility

    return implied_volatility(x[0], x[1], 95.0, 0.5, 0.02, "c")


@case("chemicals fluids", 350.0, 1.0)
def chemicals_vapour_pressure(x):
    import chemicals

    return chemicals.Wagner(
        x[0], 647.3, 22.12e6 * x[1], -7.76, 1.46, -2.78, -1.23
    ) + chemicals.iapws95_Psat(x[0])


@case("chemicals fluids", 0.5, 1.7)
def chemicals_flash(x):
    import chemicals

    return chemicals.Rachford_Rice_solution([x[0], 0.3, 0.7 - x[0]], [x[1], 0.742, 0.532])[0]


@case("thermo chemicals fluids", 400.0, 1.0)
def thermo_peng_robinson(x):
    from thermo.eos import PR

    return PR(Tc=507.6, Pc=3025000.0, omega=0.2975, T=x[0], P=x[1] * 1e6).V_l * 1e3


@case("ht fluids", 1.0, 1.2)
def ht_nusselt(x):
    import ht

    return ht.Nu_conv_internal(Re=x[0] * 1e5, Pr=x[1]) + ht.effectiveness_from_NTU(
        x[0], 0.5 * x[1], "counterflow"
    )


@case("fluids", 5.0, 1.0)
def fluids_atmosphere(x):
    import fluids

    return fluids.ATMOSPHERE_1976(x[0] * 1e3, x[1]).rho + fluids.v_terminal(
        70e-6 * x[0], 2600.0, 1000.0, 1e-3 * x[1]
    )


@case("fluids", 1.2, 0.7)
def fluids_tank(x):
    import fluids

    return fluids.TANK(D=x[0], L=4.0, horizontal=True, sideA="torispherical").V_from_h(x[1])


@case("numpy_financial", 0.05, 100.0)
def financial_npv(x):
    import numpy_financial as npf

    return npf.pmt(x[0], 12, x[1]) + npf.fv(x[0], 10, -x[1], 0) + npf.irr([-x[1], 39, 59, 55])


@case("pyquaternion", 0.3, 0.5, 0.7)
def pyquaternion_rotate(x):
    from pyquaternion import Quaternion

    return Quaternion(axis=x, angle=x[0]).rotate([1.0, 2, 3])[0]


@case("pykalman", 0.5, 1.5)
def pykalman_likelihood(x):
    from pykalman import KalmanFilter

    kf = KalmanFilter(
        transition_covariance=x[0] * np.eye(1), observation_covariance=x[1] * np.eye(1)
    )
    return kf.loglikelihood(np.sin(np.arange(8.0))[:, None])


@case("pykalman", 0.5, 1.5)
def pykalman_smooth(x):
    from pykalman import KalmanFilter

    kf = KalmanFilter(
        transition_covariance=x[0] * np.eye(1), observation_covariance=x[1] * np.eye(1)
    )
    return kf.smooth(np.sin(np.arange(8.0))[:, None])[0].sum()


@case("colour", 0.31, 0.32)
def colour_cct(x):
    import colour

    return colour.xy_to_CCT(x, "McCamy 1992") + colour.XYZ_to_sRGB(colour.xy_to_XYZ(x) * 0.5).sum()


@case("colour", 25.0, 20.0, 15.0)
def colour_ciecam(x):
    import colour

    return colour.XYZ_to_CIECAM02(x, np.array([95.05, 100.0, 108.88]), 318.31, 20.0).C


@case("colour", 5.0)
def colour_blackbody(x):
    import colour

    return colour.colorimetry.planck_law(np.array([500e-9, 600e-9]), x[0] * 1e3).sum() / 1e13


@case("pvlib", 40.0, 1.5)
def pvlib_iam(x):
    from pvlib import atmosphere, iam

    return iam.physical(x[0], x[1]) + atmosphere.get_relative_airmass(x[0]) + iam.martin_ruiz(x[0])


@case("tmm", 100.0, 1.4)
def tmm_incoherent(x):
    import tmm

    return tmm.inc_tmm("s", [1, x[1], 1.5, 1], [np.inf, x[0], 1e6, np.inf], list("icii"), 0.1, 550)[
        "T"
    ]


@case("filterpy", 0.5, 1.5)
def filterpy_smoother(x):
    from filterpy.common import Q_discrete_white_noise
    from filterpy.kalman import KalmanFilter

    kf = KalmanFilter(2, 1)
    kf.F, kf.H = np.array([[1.0, 1], [0, 1]]), np.array([[1.0, 0]])
    kf.Q = Q_discrete_white_noise(2, 1.0, x[0])
    kf.R *= x[1]
    m, c, _, _ = kf.batch_filter(np.sin(np.arange(6.0)))
    return kf.rts_smoother(m, c)[0].sum()


@case("skfem", 1.0, 0.5)
def skfem_energy(x):
    import skfem
    from skfem.helpers import dot, grad

    basis = skfem.Basis(skfem.MeshTri().refined(1), skfem.ElementTriP1())
    u = basis.interpolate(np.sin(x[0] * basis.doflocs[0]) + x[1] * basis.doflocs[1])
    return skfem.Functional(lambda w: w.u**2 * dot(grad(w.u), grad(w.u))).assemble(basis, u=u)


@case("skfem", 1.0, 0.5)
def skfem_compliance(x):  # conductivity x0 + x1 * position
    import skfem
    from skfem.helpers import dot, grad

    basis = skfem.Basis(skfem.MeshTri().refined(2), skfem.ElementTriP1())
    form = skfem.BilinearForm(lambda u, v, w: (x[0] + x[1] * w.x[0]) * dot(grad(u), grad(v)))
    K, f = form.assemble(basis), skfem.LinearForm(lambda v, w: 1.0 * v).assemble(basis)
    return f @ skfem.solve(*skfem.condense(K, f, D=basis.get_dofs()))
